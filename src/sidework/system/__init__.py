"""Everything that differs between operating systems: here forks and file locks, and in `processes` the rest."""

import os
import sys
import weakref
from collections.abc import Callable
from typing import Any, Protocol

if sys.platform == "win32":
    import msvcrt

    def _lock(descriptor: int) -> None:
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)

    def on_fork(**hooks: Callable[[], object]) -> None:
        """Windows does not fork."""

else:
    import fcntl

    def _lock(descriptor: int) -> None:
        # flock, unlike lockf, survives the closing of other descriptors of the file in this process.
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)

    def on_fork(**hooks: Callable[[], object]) -> None:
        os.register_at_fork(**hooks)


class FileLock:
    """A lock that the system frees when its process dies, and that forked children do not keep alive."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor: int | None = descriptor
        reset_after_fork(self)

    @classmethod
    def take(cls, path: str, *, create: bool = True) -> "FileLock | None":
        """The lock, or None if someone holds it."""
        mode = os.O_RDWR if sys.platform == "win32" else os.O_RDONLY
        descriptor = os.open(path, mode | (os.O_CREAT if create else 0), 0o666)
        try:
            _lock(descriptor)
        except (BlockingIOError, PermissionError):
            os.close(descriptor)
            return None
        return cls(descriptor)

    def release(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            os.close(descriptor)

    def after_fork(self) -> None:
        self.release()  # closes only the child's copy


def disown(descriptor: int) -> None:
    """In a forked child: let go of an inherited socket or pipe without a word to the other end."""
    with open(os.devnull, "wb") as nothing:
        os.dup2(nothing.fileno(), descriptor, inheritable=False)


class _ForkAware(Protocol):
    def after_fork(self) -> None: ...


_fork_aware: "weakref.WeakSet[Any]" = weakref.WeakSet()


def reset_after_fork(holder: _ForkAware) -> None:
    """Call `holder.after_fork()` in every forked child, for as long as the holder lives."""
    _fork_aware.add(holder)


def _reset_all() -> None:
    for holder in list(_fork_aware):
        holder.after_fork()


on_fork(after_in_child=_reset_all)
