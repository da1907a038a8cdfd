from contextlib import suppress
from datetime import timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sidework.values.durations import LONGEST, describe, parse_rate, spell, to_seconds
from sidework.values.errors import InvalidValue

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=200)

SPELLINGS = {
    0: [0, "0", "0s", timedelta(0)],
    0.009: ["9ms"],
    0.25: ["250ms", ".25s", "PT0.25S", "2.5e-1", 0.25],
    30: ["30", " 30\n", "\ufeff30", "30 SECONDS", "30sec"],
    330: ["5M30S", "5 min, 30 sec"],
    3600: ["an hour", "1\u00a0hour", "1\u202fHr"],
    3960: ["1.1h"],
    5400: [
        "1h30m",
        "1h 30m",
        "1H30M",
        "1.5h",
        "1,5 h",
        "pt90m",
        "1 hour and 30 minutes",
        timedelta(hours=1.5),
    ],
    93_600: ["P1DT2H", "1 Day, 2 Hours"],
    1_209_600: ["2w", "P2W", timedelta(days=14)],
}


@pytest.mark.parametrize(("seconds", "values"), SPELLINGS.items())
def test_durations_as_people_type_them(seconds, values):
    assert [to_seconds(value, "delay") for value in values] == [seconds] * len(values)


@pytest.mark.parametrize(
    ("cause", "values"),
    {
        "negative": [-1, "-5m", "-1", timedelta(seconds=-1), timedelta(days=-1), float("-inf")],
        "expected a timedelta": [True, None, float("nan"), b"5m"],
        "1000 years": [float("inf"), 10**5000, "1e999", "400000d", timedelta.max],
        "longer than 200 characters": ["1" * 1_000_000],
        "no fixed length": ["1 month", "2y", "P1M"],
        "write 'm' for minutes": ["5M", "1M 2d"],
        "colon is ambiguous": ["1:30"],
        "comma is ambiguous": ["1,500s"],
        "30 needs a unit": ["1h30"],
        "unknown unit 'fortnights'": ["2 fortnights"],
        "each unit once": ["1m 1min"],
        "expected a duration": ["", " ", "soon", "nan", "inf", "P", "PT", "1h -5m", "5m!"],
    }.items(),
)
def test_a_bad_duration_names_the_field_and_the_cause(cause, values):
    for value in values:
        with pytest.raises(InvalidValue, match=f"^timeout .*{cause}"):
            to_seconds(value, "timeout")


def test_the_error_shows_the_value():
    with pytest.raises(InvalidValue, match="grace 'ten'"):
        to_seconds("ten", "grace")


@pytest.mark.parametrize(
    ("seconds", "words"),
    [
        (0, "0 seconds"),
        (0.25, "250 milliseconds"),
        (1, "1 second"),
        (1.50001, "1.5 seconds"),
        (119.7, "2 minutes"),
        (5400, "1 hour 30 minutes"),
        (90_000, "1 day 1 hour"),
        (604_800, "7 days"),
        (-10, "minus 10 seconds"),
    ],
)
def test_describe(seconds, words):
    assert describe(seconds) == words


@seeded
@given(st.timedeltas(timedelta(0), timedelta(days=36_500)))
def test_spelled_durations_read_back_exactly(length):
    assert timedelta(seconds=to_seconds(spell(length), "delay")) == length


@pytest.mark.parametrize(
    ("text", "rate"),
    [
        ("10/m", (10, 60)),
        (" 10 / Min ", (10, 60)),
        ("100/5m", (100, 300)),
        ("10 per second", (10, 1)),
        ("1,000/day", (1000, 86_400)),
        ("3 every 250ms", (3, 0.25)),
    ],
)
def test_rates(text, rate):
    assert parse_rate(text, "rate") == rate


@pytest.mark.parametrize("text", ["10", 10, "0/s", "1000001/s", "-1/s", "1.5/s", "1/0s", "1/month", "1/M", "1/"])
def test_a_bad_rate_names_the_field_and_the_value(text):
    with pytest.raises(InvalidValue) as caught:
        parse_rate(text, "rate")
    assert str(caught.value).startswith(f"rate {text!r}")


PIECES = [*"0159.,:/ -+eEPTMHDSmhdswy\u00b2\u0663\u0130", "ms", " and ", " per ", "9" * 40, "10/", "an "]


@seeded
@given(st.text() | st.lists(st.sampled_from(PIECES)).map("".join))
def test_any_text_gives_a_sound_value_or_our_error(text):
    with suppress(InvalidValue):
        assert 0 <= to_seconds(text, "delay") <= LONGEST
    with suppress(InvalidValue):
        assert min(parse_rate(text, "rate")) > 0
