"""Acting as the program ends, while its threads can still do all that they could before."""

import atexit
import contextlib
import threading
from collections.abc import Callable

_actions: list[Callable[[], object]] = []


def call_at_exit(action: Callable[[], object]) -> None:
    _actions.append(action)
    atexit.register(action)


def cancel(action: Callable[[], object]) -> None:
    _actions.remove(action)
    atexit.unregister(action)


def _main_thread_ended() -> None:
    """Python closes every executor, `asyncio.to_thread`'s too, before it runs `atexit`. This comes earlier still."""
    kept_alive = {each for each in threading.enumerate() if not each.daemon} - {threading.current_thread()}
    if kept_alive <= set(executors._threads_queues):  # otherwise the program goes on in another thread
        for action in _actions[::-1]:
            action()


with contextlib.suppress(RuntimeError):  # the main thread has ended already
    # First, so that its own handler is called after ours.
    from concurrent.futures import thread as executors

    threading._register_atexit(_main_thread_ended)  # type: ignore[attr-defined]
