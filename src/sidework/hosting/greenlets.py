"""An event loop for `async def` jobs in a process that gevent has patched.

There the loop's thread is a greenlet, and asyncio would report it as running to every request as well. Django then
refuses their queries, and `asyncio.run` fails. So this loop hides itself whenever it waits.
"""

import asyncio
import selectors
import threading
from typing import Any


def start_loop() -> asyncio.AbstractEventLoop:
    class Hiding(selectors.DefaultSelector):  # only now is that gevent's
        def select(self, timeout: float | None = None) -> Any:
            asyncio._set_running_loop(None)
            try:
                return super().select(timeout)
            finally:
                asyncio._set_running_loop(loop)

    loop = asyncio.SelectorEventLoop(Hiding())
    threading.Thread(target=loop.run_forever, name="sidework-async", daemon=True).start()
    return loop
