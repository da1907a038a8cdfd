"""What a job's own code sees. This class is the harmless form, for a function that is called directly."""

import inspect
import math
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sized
from contextvars import ContextVar
from datetime import datetime
from operator import index
from typing import Any, ParamSpec, TypeVar

from sidework.tasks.job import Job
from sidework.values.durations import Duration, to_seconds
from sidework.values.errors import InvalidValue

P = ParamSpec("P")
T = TypeVar("T")

Report = tuple[float, float | None, str | None]  # done, total, message: one tuple, so that it is read whole


class CurrentJob:
    stop_reason: str | None = None
    reported: Report | None = None
    _checkpoint: Any = None

    @property
    def id(self) -> str | None:
        return None

    @property
    def task(self) -> str | None:
        """The task's name."""
        return None

    @property
    def attempt(self) -> int:
        """1 for the first run."""
        return 1

    @property
    def scheduled_for(self) -> datetime | None:
        """The due time of the tick that made this job, if a schedule did."""
        return None

    @property
    def after(self) -> list[Job[Any]]:
        """The jobs that this one waited for, in the order given."""
        return []

    @property
    def context(self) -> dict[str, Any]:
        """What integrations carried over from the enqueueing side, such as a trace."""
        return {}

    @property
    def checkpoint(self) -> Any:
        """One value that outlasts this attempt. Assigning it returns once it is on disk."""
        return self._checkpoint

    @checkpoint.setter
    def checkpoint(self, value: Any) -> None:
        self._checkpoint = value

    def check(self) -> None:
        """Raise Cancelled if the job has been asked to stop."""

    def progress(self, done: float, total: float | None = None, message: str | None = None) -> None:
        """Report progress, which touches only memory. A total or message that is left out stays as it was."""
        if total is None and self.reported:
            total = self.reported[1]
        self._report(done, total, message)

    def _report(self, done: float, total: float | None, message: str | None) -> Report:
        if message is None and self.reported:
            message = self.reported[2]
        report = _number(done), None if total is None else _number(total), None if message is None else str(message)
        self.reported = report
        self.check()
        return report

    def track(
        self, items: Iterable[T], total: float | None = None, message: str | None = None, *, start: int = 0
    ) -> Iterator[T]:
        """Yield the items, reporting progress and checking for a stop before each. `start` were done earlier."""
        if total is None and isinstance(items, Sized):
            total = start + len(items)
        report = self._report(start, total, message)
        total = report[1]
        for done, item in enumerate(items, index(start) + 1):
            if self.stop_reason:
                self.check()
            yield item
            self.reported = done, total, (self.reported or report)[2]  # the loop's body may have set a message

    def sleep(self, duration: Duration) -> None:
        """Sleep, but raise Cancelled as soon as the job is asked to stop. In `async def`, use asyncio.sleep."""
        time.sleep(to_seconds(duration, "The time to sleep"))

    def step(self, name: str, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Call the function once for this job: a later attempt gets the stored value without the call.

        Each step of a job needs a name of its own. For an `async def` function, await what this returns.
        """
        return function(*args, **kwargs)

    async def astep(
        self, name: str, function: Callable[P, Awaitable[T] | T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """A step for an `async def` job. The function may be of either kind."""
        value = function(*args, **kwargs)
        return await value if inspect.isawaitable(value) else value


def _number(value: float) -> float:
    if type(value) is int:
        return value
    if not hasattr(value, "__float__") or not math.isfinite(number := float(value)):
        raise InvalidValue(f"Progress is counted in finite numbers, not {value!r:.80}.")
    return int(number) if number.is_integer() else number


running: ContextVar[CurrentJob | None] = ContextVar("sidework_job", default=None)


def current_job() -> CurrentJob:
    """The job that this code is running for."""
    return running.get() or CurrentJob()
