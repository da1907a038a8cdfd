"""Running an attempt in a child process, which can be killed and whose crash harms no other job."""

import contextlib
import logging
import signal
import socket
import sys
import time
from time import monotonic_ns
from typing import Any

import msgspec

from sidework import system
from sidework.store import Store
from sidework.tasks.attempt import SHUTDOWN, Attempt, Failure
from sidework.tasks.host import Host, log
from sidework.tasks.origin import why_not_importable
from sidework.worker import runner

SUSPECT_AFTER = 2  # a job that has been in this many dying workers runs isolated
GIVE_UP_AFTER = 10  # and one that cannot be isolated fails after this many
KILL_AFTER = 2.0  # seconds from asking a job to stop
RETIRE_AFTER_JOBS, RETIRE_AFTER_IDLE = 10_000, 300.0
_CHECK_EVERY = 0.05
_MAIN = "from sidework.worker.child import main; main()"


class _ChildGone(Exception):
    pass


class _Child:
    """A warm process that runs one attempt at a time. sidework.worker.child is the other end."""

    def __init__(self, host: Host, store: Store) -> None:
        from multiprocessing.connection import Connection

        ours, theirs = socket.socketpair()
        with theirs:
            # The path comes first, since Sidework itself may be importable only through it.
            boot = f"import sys; sys.path[:] = {list(map(str, sys.path))!a}; {_MAIN}"
            self._process = system.spawn([system.interpreter(), "-c", boot], theirs)
        ours.setblocking(True)
        self._channel = Connection(ours.detach())
        system.reset_after_fork(self)
        self.loaded: set[str] = set()
        self.jobs = 0
        self.idle_since = 0.0
        self.send("hello", store.driver.location.url, host.setups, logging.getLogger().level)

    def send(self, *message: Any) -> None:
        with contextlib.suppress(OSError):  # its death is noticed when we listen
            self._channel.send_bytes(msgspec.json.encode(message))

    def listen(self, attempt: Attempt) -> list[Any]:
        """The child's next answer. Meanwhile passes on reports and any stop, and kills a child that ignores it."""
        told, kill_at = None, float("inf")
        while not attempt.abandoned and time.monotonic() < kill_at:
            if attempt.stop_reason != told:
                self.send("stop", told := attempt.stop_reason)
                kill_at = kill_at if told == SHUTDOWN else min(kill_at, time.monotonic() + KILL_AFTER)
            try:
                if not self._channel.poll(_CHECK_EVERY):
                    if self.is_alive():  # its own children may keep the socket open
                        continue
                    raise EOFError
                kind, progress, text, *answer = msgspec.json.decode(self._channel.recv_bytes())
            except (EOFError, OSError):
                raise _ChildGone from None
            attempt.reported = tuple(progress) if progress else attempt.reported
            attempt.log_text = text or attempt.log_text
            if kind == "answer":
                return list(answer)
        raise _ChildGone

    def is_alive(self) -> bool:
        return self._process.poll() is None

    def kill(self) -> str:
        """End the process and all that it started. Returns how it ended."""
        system.kill_family(self._process)
        code = self._process.wait()
        self._channel.close()
        if self._process.stdin:
            self._process.stdin.close()
        names = {number.value: number.name for number in signal.Signals}
        return f"exited with code {code}" if code >= 0 else f"was killed by signal {-code} ({names.get(-code)})"

    def after_fork(self) -> None:
        if not self._channel.closed and self._process.stdin:
            system.disown(self._channel.fileno())
            system.disown(self._process.stdin.fileno())


class Isolation:
    """What a job thread calls for each attempt: runs it right there, or in a child."""

    def __init__(self, host: Host, store: Store) -> None:
        self._host, self._store = host, store
        self._idle: list[_Child] = []
        self._closed = False

    def suspects(self, attempt: Attempt) -> bool:
        crashes = attempt.claimed.crashes
        return crashes >= SUSPECT_AFTER and (
            crashes >= GIVE_UP_AFTER or not why_not_importable(attempt.definition.function)
        )

    def run(self, attempt: Attempt) -> None:
        if not attempt.definition.options.isolated and not (attempt.claimed.crashes and self.suspects(attempt)):
            return runner.run(attempt)
        attempt.on_stop = _noticed_by_listening
        try:
            runner.prepare(attempt)
            reason = why_not_importable(attempt.definition.function) if attempt.claimed.crashes else None
            reason = reason or self._run_in_child(attempt)
        except BaseException as error:
            attempt.failure, reason = runner.failure_of(error), None
        attempt.on_stop = None
        if reason and not attempt.definition.options.isolated and attempt.claimed.crashes < GIVE_UP_AFTER:
            log.warning("Job %s may be what kills its workers, but cannot be isolated: %s", attempt.id, reason)
            return runner.run(attempt)
        if reason:
            crashed = f"{attempt.claimed.crashes} workers died running it, and " if attempt.claimed.crashes else ""
            attempt.failure = Failure("fail", f"NotIsolated: {crashed}a child process cannot import it: {reason}")
        attempt.finished = monotonic_ns() // 1000
        return None

    def _run_in_child(self, attempt: Attempt) -> str | None:
        """Returns why the child could not load the task, if it could not."""
        child, task = self._warm_child(), attempt.definition
        try:
            if task.name not in child.loaded:
                child.send("load", task.origin[0], task.name)
                if reason := child.listen(attempt)[0]:
                    child.kill()
                    return str(reason)
                child.loaded.add(task.name)
            attempt.check()
            attempt.started = monotonic_ns() // 1000
            child.send("run", task.name, attempt.claimed, attempt.claim)
            attempt.result, failure, worn = child.listen(attempt)
        except _ChildGone:
            ended = child.kill()
            attempt.failure = Failure(
                "stopped" if attempt.stop_reason else "error", f"ProcessDied: its process {ended}"
            )
            return None
        except BaseException:
            child.kill()
            raise
        attempt.failure = failure and Failure(*failure)
        child.jobs += 1
        child.idle_since = time.monotonic()
        if worn or attempt.stop_reason or child.jobs >= RETIRE_AFTER_JOBS or self._closed:
            child.kill()
        else:
            self._idle.append(child)
        return None

    def _warm_child(self) -> _Child:
        with contextlib.suppress(IndexError):
            while not (child := self._idle.pop()).is_alive():
                child.kill()
            return child
        return _Child(self._host, self._store)

    def retire_idle(self, after: float = RETIRE_AFTER_IDLE) -> None:
        for child in list(self._idle):
            if time.monotonic() - child.idle_since >= after:
                with contextlib.suppress(ValueError):  # a thread has just taken it
                    self._idle.remove(child)
                    child.kill()

    def close(self) -> None:
        self._closed = True
        self.retire_idle(after=0)


def _noticed_by_listening() -> None:
    """An isolated attempt can be stopped for sure, but needs no push: its thread checks often."""
