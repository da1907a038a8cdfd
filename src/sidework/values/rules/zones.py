"""Time zones, and the one place where a wall-clock time becomes an instant.

A *wall* time is a naive datetime, as a clock in the zone shows it. An *instant* is a datetime in UTC.
"""

from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import cache

from sidework.values.durations import invalid, tidy

Zone = str | tzinfo | None

MICROSECOND = timedelta(microseconds=1)
_SECOND = timedelta(seconds=1)


def find_zone(tz: Zone) -> tzinfo:
    """The zone with this IANA name, in any case. `str` of the result is its proper name."""
    if tz is None or tz == UTC:
        return UTC
    if isinstance(tz, timezone):
        raise invalid("tz", tz, "a fixed offset knows no clock changes; give a name, such as 'Europe/Berlin'")
    name = tidy(str(tz) if isinstance(tz, tzinfo) else tz, "tz").lower().replace(" ", "_")
    if name == "utc":
        return UTC
    if name not in _zone_names():
        raise invalid("tz", tz, f"unknown time zone; give an IANA name, such as {_nearest_name(name)!r}")
    from zoneinfo import ZoneInfo

    return ZoneInfo(_zone_names()[name])


def to_wall(instant: datetime, zone: tzinfo) -> datetime:
    local = instant.astimezone(zone)
    return datetime.combine(local, local.time())


def to_instant(wall: datetime, zone: tzinfo) -> datetime:
    """The first instant at which the zone's clocks have reached `wall`.

    So a repeated time is taken the first time, and a skipped one at the end of the gap.
    """
    before, after = offsets(wall, zone)
    return clock_change(wall, zone) if before < after else at_offset(wall, before)


def offsets(wall: datetime, zone: tzinfo) -> tuple[timedelta, timedelta]:
    """The UTC offsets before and after a change that skips or repeats `wall`. Elsewhere they are equal."""
    before, after = zone.utcoffset(wall.replace(fold=0)), zone.utcoffset(wall.replace(fold=1))
    assert before is not None and after is not None
    return before, after


def at_offset(wall: datetime, offset: timedelta) -> datetime:
    return datetime.combine(wall, wall.time(), UTC) - offset


def clock_change(wall: datetime, zone: tzinfo) -> datetime:
    """The instant of the change that skips or repeats `wall`."""
    # zoneinfo does not list its transitions. They fall on whole seconds, between the two readings.
    before, after = offsets(wall, zone)
    low, high = sorted(at_offset(wall.replace(microsecond=0), offset) for offset in (before, after))
    while high - low > _SECOND:
        middle = low + (high - low) // _SECOND // 2 * _SECOND
        if middle.astimezone(zone).utcoffset() == before:
            low = middle
        else:
            high = middle
    return high


@cache
def _zone_names() -> dict[str, str]:
    # The list in tzdata is the same on every host, unlike the system's, which has "localtime" in it.
    from importlib.resources import files

    return {name.lower(): name for name in files("tzdata").joinpath("zones").read_text("ascii").split()}


def _nearest_name(name: str) -> str:
    from difflib import get_close_matches

    names = _zone_names()
    known = {key.rpartition("/")[2]: proper for key, proper in names.items()} | names
    close = get_close_matches(name, known, n=1, cutoff=0.8)
    return known[close[0]] if close else "Europe/Berlin"
