"""What all rules share: value semantics, a zone, and the window from start to end."""

from abc import ABC, abstractmethod
from datetime import UTC, datetime, tzinfo

from sidework.values.durations import invalid
from sidework.values.rules.times import LocalTime, When, read_end, read_time, to_utc
from sidework.values.rules.zones import MICROSECOND, Zone, find_zone

# Any zone can show this time without leaving the years that datetime has.
_EARLIEST = datetime(1, 1, 3, tzinfo=UTC)


class Rule(ABC):
    """When a schedule is due: `Once`, `Every` or `Cron`. Immutable, and compared by value."""

    _zone: tzinfo
    _start: LocalTime | None
    _end: LocalTime | None

    def __init__(self, tz: Zone, start: When | None = None, end: When | None = None) -> None:
        zone = find_zone(tz)
        self._set(
            _zone=zone,
            _start=None if start is None else read_time(start, zone, "start"),
            _end=None if end is None else read_end(end, zone),
        )
        if self.start and self.end and self.end < self.start:
            raise invalid("end", end, f"before the start, {self._start}, so the rule can never fire")

    @property
    def tz(self) -> str:
        """The name of the rule's zone."""
        return str(self._zone)

    @property
    def start(self) -> datetime | None:
        """Nothing is due before this instant."""
        return self._start.instant if self._start else None

    @property
    def end(self) -> datetime | None:
        """Nothing is due after this instant."""
        return self._end.instant if self._end else None

    def next_after(self, moment: datetime) -> datetime | None:
        """The first due time strictly after an aware datetime, in UTC, or None if there is none."""
        moment = to_utc(moment, "moment")
        floor = self._start.instant - MICROSECOND if self._start else _EARLIEST
        try:
            due = self._next_after(moment if moment > floor else floor)
        except OverflowError:  # past the year 9999
            return None
        return None if due and self._end and due > self._end.instant else due

    def first(self, declared_at: datetime) -> datetime | None:
        """The first due time of a schedule that is stored at `declared_at`."""
        declared_at = to_utc(declared_at, "declared_at")
        rule = self.anchored(declared_at)
        return rule.next_after(declared_at - MICROSECOND if rule._opens_at(declared_at) else declared_at)

    def anchored(self, declared_at: datetime) -> "Rule":
        """The rule as it runs once stored. Only an `Every` without a start depends on when that was."""
        return self

    def to_dict(self) -> dict[str, str]:
        """The stored form, which `rule_from_dict` reads. Equal rules give equal dicts."""
        fields = self._fields()
        if self._start:
            fields["start"] = self._start.text
        if self._end:
            fields["end"] = self._end.text
        if self._zone is not UTC:
            fields["tz"] = self.tz
        return fields

    @abstractmethod
    def _next_after(self, moment: datetime) -> datetime | None:
        """As `next_after`, for a moment in UTC and with no regard to the end."""

    @abstractmethod
    def _fields(self) -> dict[str, str]:
        """The stored form without window and zone. The first entry is the positional argument."""

    @abstractmethod
    def _english(self) -> str:
        """The rule in words, without window and zone."""

    def _opens_at(self, moment: datetime) -> bool:
        return moment == self.start

    def _shows_zone(self) -> bool:
        return True

    def _set(self, **attributes: object) -> None:
        vars(self).update(attributes)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"a rule is immutable; make a new {type(self).__name__}")

    def __delattr__(self, name: str) -> None:
        self.__setattr__(name, None)

    def __eq__(self, other: object) -> bool:
        return self.to_dict() == other.to_dict() if isinstance(other, Rule) else NotImplemented

    def __hash__(self) -> int:
        return hash(tuple(self.to_dict().items()))

    def __repr__(self) -> str:
        (_, positional), *named = self.to_dict().items()
        arguments = [repr(positional), *(f"{name}={value!r}" for name, value in named)]
        return f"{type(self).__name__}({', '.join(arguments)})"

    def __str__(self) -> str:
        words = [self._english()]
        if self._start:
            words.append(f"from {self._start}")
        if self._end:
            words.append(f"until {self._end}".replace(" 23:59:59.999999", " inclusive"))
        zone = f" ({self.tz})" if self._start or self._end or self._shows_zone() else ""
        return ", ".join(words) + zone
