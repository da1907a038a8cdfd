"""This process's dealings with one mail server: connections that carry many messages, and patience when it is down."""

import logging
import threading
import time

from sidework import system
from sidework.mail.smtp import Connection, Interrupted, Reply, Unavailable
from sidework.values.accounts import Account

IDLE = 2.0  # seconds for which an unused connection stays open
LONGEST_REST = 60.0
_BAD_LUCK = 3  # messages in a row that may be cut short before the server itself counts as down

log = logging.getLogger("sidework")


class Server:
    def __init__(self, account: Account) -> None:
        self._account = account
        self._trouble: str | None = None
        self._down_since = self._rest_until = 0.0
        self._failures = 0
        self.after_fork()
        system.reset_after_fork(self)

    def after_fork(self) -> None:
        self._lock = threading.Lock()
        self._probing = threading.Lock()
        self._idle: list[tuple[float, Connection]] = []  # oldest first
        self._sweeper: threading.Timer | None = None

    def send(self, sender: str, recipients: list[str], content: str) -> dict[str, Reply]:
        """Like `Connection.send`."""
        with self._lock:
            kept = self._idle.pop()[1] if self._idle else None
        if kept:
            try:
                return self._send_over(kept, sender, recipients, content)
            except Unavailable:
                pass  # servers close connections that were idle, or have carried their share
        if not (trouble := self._trouble):
            return self._send_afresh(sender, recipients, content)
        # While the server is down, one job at a time finds out, and the others give their threads back at once.
        if time.monotonic() < self._rest_until or not self._probing.acquire(blocking=False):
            raise Unavailable(trouble)
        try:
            return self._send_afresh(sender, recipients, content)
        finally:
            self._probing.release()

    def _send_afresh(self, sender: str, recipients: list[str], content: str) -> dict[str, Reply]:
        try:
            return self._send_over(Connection(self._account), sender, recipients, content)
        except Unavailable as error:
            self._failures += 1
            if self._failures > _BAD_LUCK or not isinstance(error, Interrupted):
                self._rest(str(error))
            raise

    def _rest(self, trouble: str) -> None:
        now = time.monotonic()
        if not self._trouble:
            log.warning("Mail waits for %s", trouble)
            self._down_since = now
        self._rest_until = now + min(max((now - self._down_since) / 8, 0.5), LONGEST_REST)
        self._trouble = trouble

    def _send_over(self, connection: Connection, sender: str, recipients: list[str], content: str) -> dict[str, Reply]:
        replies = connection.send(sender, recipients, content)
        self._trouble, self._failures = None, 0
        if connection.is_open:
            with self._lock:
                self._idle.append((time.monotonic(), connection))
                self._plan_sweep()
        return replies

    def _plan_sweep(self) -> None:
        if self._idle and not self._sweeper:
            self._sweeper = threading.Timer(self._idle[0][0] + IDLE - time.monotonic(), self._sweep)
            self._sweeper.name, self._sweeper.daemon = "sidework-mail", True
            self._sweeper.start()

    def _sweep(self) -> None:
        with self._lock:
            stale = [connection for used, connection in self._idle if used + IDLE <= time.monotonic()]
            del self._idle[: len(stale)]
            self._sweeper = None
            self._plan_sweep()
        for connection in stale:
            connection.close()
