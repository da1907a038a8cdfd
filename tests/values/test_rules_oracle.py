"""Rules against an oracle that watches a zone's clock minute by minute, and shares no code with them."""

import calendar
from bisect import bisect_right
from datetime import UTC, date, datetime, timedelta
from functools import cache
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sidework.values.rules import Cron, Every, due_times

seeded = settings(derandomize=True, database=None, deadline=None)
MINUTE, DAY, TICK = timedelta(minutes=1), timedelta(days=1), timedelta(microseconds=1)

ZONES = [
    ("Europe/Berlin", 2027),
    ("America/Chicago", 2021),
    ("Europe/Dublin", 2024),  # its daylight saving is negative
    ("Australia/Lord_Howe", 2024),  # by half an hour
    ("Pacific/Chatham", 2024),  # at 02:45
    ("America/Sao_Paulo", 2018),  # at midnight, repeating 23:00
    ("America/Havana", 2024),  # at midnight, repeating 00:00
    ("America/St_Johns", 2006),  # at 00:01, back across midnight
    ("Antarctica/Troll", 2024),  # by two hours
    ("Africa/Casablanca", 2024),  # around Ramadan
    ("Asia/Kathmandu", 1985),  # by 15 minutes, for good
    ("Pacific/Apia", 2011),  # skipped 30 December
    ("Pacific/Kwajalein", 1969),  # repeated 23 hours
]


@cache
def clocks_around_changes(name, year):
    """For each change in the year: every minute of the days around it, and what the clock showed."""
    zone = ZoneInfo(name)
    days = [datetime(year, 1, 1, tzinfo=UTC) + n * DAY for n in range(367)]
    changes = [a for a, b in pairwise(days) if a.astimezone(zone).utcoffset() != b.astimezone(zone).utcoffset()]
    assert changes
    spans = [[day - DAY + n * MINUTE for n in range(4 * 1440)] for day in changes]
    return [[(at, at.astimezone(zone).replace(tzinfo=None)) for at in span] for span in spans]


def as_shown(clock, matches):
    return [instant for instant, wall in clock if matches(wall)]


def as_first_reached(clock, matches):
    due, reached = [], clock[0][1] - MINUTE
    for instant, wall in clock:
        passed = False
        while reached < wall:
            reached += MINUTE
            passed = passed or matches(reached)
        if passed:
            due.append(instant)
    return due


def assert_agrees(rule, clock, expected):
    """Asks from before and on each due time, and from within both passes of the change."""
    change = next(b for (_, shown), (b, then) in pairwise(clock) if then - shown != MINUTE)
    moments = [change + n * 7 * MINUTE + nudge for n in range(-20, 21) for nudge in (-TICK, timedelta(0))]
    moments += [due + nudge for due in expected[:: len(expected) // 40 + 1] for nudge in (-TICK, timedelta(0))]
    for moment in moments:
        found, index = rule.next_after(moment.astimezone(ZoneInfo(rule.tz))), bisect_right(expected, moment)
        assert found == expected[index] if index < len(expected) else found > clock[-1][0], (rule, moment)
    if expected:
        assert due_times(rule, expected[0], clock[-1][0], 25) == expected[-25:]


def time_field(size, likely):
    starred = st.sampled_from([1, 2, 7, 15]).map(lambda step: (f"*/{step}", set(range(0, size, step))))
    values = st.sets(st.sampled_from(likely) | st.integers(0, size - 1), min_size=1, max_size=4)
    listed = values.map(lambda chosen: (",".join(map(str, chosen)), chosen))
    return st.one_of(listed, starred, st.just((f"0-{size - 1}", set(range(size)))))


@pytest.mark.parametrize(("zone", "year"), ZONES)
@settings(seeded, max_examples=20)
@given(time_field(60, [0, 1, 30, 45, 59]), time_field(24, [0, 1, 2, 3, 23]), st.sampled_from(["", "0 "]))
def test_cron_through_clock_changes(zone, year, minute, hour, second):
    text = f"{second}{minute[0]} {hour[0]}"
    oracle = as_shown if "*" in text else as_first_reached
    for clock in clocks_around_changes(zone, year):
        expected = oracle(clock, lambda wall: wall.minute in minute[1] and wall.hour in hour[1])
        assert_agrees(Cron(f"{text} * * *", tz=zone), clock, expected)


@pytest.mark.parametrize(("zone", "year"), ZONES)
@settings(seeded, max_examples=10)
@given(st.sampled_from([0, 1, 2, 3, 23]), st.sampled_from([0, 15, 30, 50]), st.integers(1, 2))
def test_calendar_days_through_clock_changes(zone, year, hour, minute, days):
    start = datetime(1900, 1, 1, hour, minute)
    for clock in clocks_around_changes(zone, year):
        expected = as_first_reached(clock, lambda wall: not (wall - start) % (days * DAY))
        assert_agrees(Every(f"{days}d", start=start, tz=zone), clock, expected)


@settings(seeded, max_examples=60)
@given(st.dates(date(1995, 1, 1), date(2005, 1, 1)), st.sampled_from([1, 28, 29, 30, 31]), st.integers(1, 14))
def test_calendar_months(month, day, step):
    zone = ZoneInfo("Australia/Sydney")
    day = min(day, calendar.monthrange(month.year, month.month)[1])
    months = [(year, number) for year in range(month.year, month.year + 9) for number in range(1, 13)]
    expected = [
        datetime(year, number, min(day, calendar.monthrange(year, number)[1]), 6, tzinfo=zone)
        for year, number in months[month.month - 1 :: step]
    ]
    rule = Every(f"{step} months", start=expected[0], tz=zone)
    assert [rule.next_after(due - TICK) for due in expected] == expected
    assert [rule.next_after(due) for due in expected[:-1]] == expected[1:]


def rest_of_month(day):
    return [later for n in range(1, 32) if (later := day + n * DAY).month == day.month]


DAYS_OF_MONTH = {
    "13": lambda day: day.day == 13,
    "29-2": lambda day: day.day in (29, 30, 31, 1, 2),
    "10/10": lambda day: day.day in (10, 20, 30),
    "L": lambda day: not rest_of_month(day),
    "lw": lambda day: day.weekday() < 5 and all(later.weekday() > 4 for later in rest_of_month(day)),
}
DAYS_OF_WEEK = {
    "0": lambda day: day.weekday() == 6,
    "7": lambda day: day.weekday() == 6,
    "7-0": lambda day: day.weekday() == 6,
    "7-2": lambda day: day.weekday() in (6, 0, 1),
    "sat-sun": lambda day: day.weekday() in (5, 6),
    "Friday-Tue/2": lambda day: day.weekday() in (4, 6, 1),
    "5L": lambda day: day.weekday() == 4 and len(rest_of_month(day)) < 7,
    "MON#2,sunL": lambda day: (
        (day.weekday() == 0 and 8 <= day.day <= 14) or (day.weekday() == 6 and len(rest_of_month(day)) < 7)
    ),
}


@pytest.mark.parametrize("of_month", ["*", "?", *DAYS_OF_MONTH])
def test_cron_day_fields(of_month):
    days = [datetime(2027, 1, 1, tzinfo=UTC) + n * DAY for n in range(500)]
    for of_week in ["*", "?", *DAYS_OF_WEEK]:
        tests = [test for test in (DAYS_OF_MONTH.get(of_month), DAYS_OF_WEEK.get(of_week)) if test]
        in_season = [day for day in days if day.month not in (6, 7, 8, 9)]
        expected = [day for day in in_season if not tests or any(test(day) for test in tests)]
        rule = Cron(f"0 0 {of_month} oct-May {of_week}")
        assert [rule.next_after(day) for day in [days[0] - TICK, *expected[:-1]]] == expected, rule
