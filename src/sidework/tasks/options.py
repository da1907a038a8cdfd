"""A task's options, checked where they are declared."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypedDict

from sidework.values.durations import Duration, parse_rate, to_seconds
from sidework.values.errors import InvalidValue
from sidework.values.text import checked_count, checked_name

MAX_PRIORITY = 32_767
_LONGEST_BACKOFF = 3600.0


class TaskOptions(TypedDict, total=False):
    name: str
    aliases: Iterable[str]
    queue: str
    priority: int
    retries: int
    backoff: Duration | None
    rerun: bool
    timeout: Duration | None
    isolated: bool | None
    concurrency: int | None
    rate: str | None
    key: Callable[..., object] | None


def checked_priority(value: object) -> int:
    return checked_count(value, "priority", -MAX_PRIORITY, MAX_PRIORITY)


def checked_flag(value: object, field: str) -> bool:
    if not isinstance(value, bool):
        raise InvalidValue(f"{field} must be True or False, not {value!r:.80}.")
    return value


@dataclass(frozen=True, slots=True)
class Limits:
    concurrency: int | None
    rate: tuple[int, float] | None  # starts, and the window in seconds
    key: Callable[..., object] | None

    @property
    def ordered(self) -> bool:
        return self.concurrency == 1 and self.key is not None

    @property
    def margin(self) -> float:
        """How long after its claim a job may start and still be within the rate."""
        return min(self.rate[1] / 20, 0.05) if self.rate else 0

    @property
    def window(self) -> float:
        """How long a start counts against the rate."""
        return self.rate[1] + self.margin if self.rate else 0

    def describe(self) -> dict[str, Any]:
        return {"concurrency": self.concurrency, "rate": self.rate, "keyed": self.key is not None}


@dataclass(frozen=True, slots=True)
class Options:
    queue: str
    priority: int
    retries: int
    backoff: float | None
    rerun: bool
    timeout: float | None
    isolated: bool
    limits: Limits | None

    @classmethod
    def read(cls, given: TaskOptions, *, is_async: bool) -> "Options":
        if unknown := given.keys() - TaskOptions.__annotations__.keys():
            known = ", ".join(TaskOptions.__annotations__)
            raise InvalidValue(f"Unknown task option {min(unknown)!r}. The options are: {known}.")
        backoff, timeout, isolated = given.get("backoff"), given.get("timeout"), given.get("isolated")
        if timeout is not None and not (timeout := to_seconds(timeout, "timeout")):
            raise InvalidValue("timeout must be more than zero; leave it out for no timeout.")
        if isolated is None:  # only a process can be stopped for sure, and a timeout is a promise
            isolated = timeout is not None and not is_async
        return cls(
            queue=checked_name(given.get("queue", "default"), "queue"),
            priority=checked_priority(given.get("priority", 0)),
            retries=checked_count(given.get("retries", 0), "retries", 0, 1_000_000),
            backoff=None if backoff is None else to_seconds(backoff, "backoff"),
            rerun=checked_flag(given.get("rerun", True), "rerun"),
            timeout=timeout,
            isolated=checked_flag(isolated, "isolated"),
            limits=_limits(given),
        )

    def wait_before_retry(self, failures: int) -> float:
        """By default about 1 s, doubling to an hour, less up to a quarter so that failures do not recur in step."""
        if self.backoff is not None:
            return self.backoff
        import random

        return min(2.0 ** min(failures - 1, 20), _LONGEST_BACKOFF) * random.uniform(0.75, 1)


def _limits(given: TaskOptions) -> Limits | None:
    concurrency, rate, key = given.get("concurrency"), given.get("rate"), given.get("key")
    if key is not None and not callable(key):
        raise InvalidValue(f"key must be a function of the task's arguments, not {key!r:.80}.")
    if concurrency is None and rate is None:
        if key is not None:
            raise InvalidValue("key divides a limit, so it needs concurrency= or rate=.")
        return None
    return Limits(
        None if concurrency is None else checked_count(concurrency, "concurrency", 1, 1_000_000),
        None if rate is None else parse_rate(rate, "rate"),
        key,
    )
