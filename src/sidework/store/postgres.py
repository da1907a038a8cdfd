"""The PostgreSQL driver: two pooled connections, and for a worker one for its lock and one for hints.

Behind a transaction pooler nothing is kept in the session: no prepared statements, settings, lock or LISTEN.
"""

import contextlib
import itertools
import socket
import time
from collections.abc import Callable, Collection
from functools import lru_cache
from typing import TypeVar
from weakref import WeakSet

import psycopg
from psycopg import errors

from sidework import system
from sidework.store import schema
from sidework.store.dialect import translate
from sidework.store.driver import (
    LOCK_PATIENCE,
    LOOK,
    OWN_TRANSACTION,
    Driver,
    Duplicate,
    Params,
    Presence,
    Record,
    Row,
    Script,
)
from sidework.store.location import Location
from sidework.store.pool import Pool
from sidework.store.postgres_link import Link, configure
from sidework.values.codec import dump
from sidework.values.errors import DatabaseError

Result = TypeVar("Result")

# The server frees a vanished machine's lock after 15 + 4 * 5 seconds.
_PRESENCE = {"tcp_keepalives_idle": "15", "tcp_keepalives_interval": "5", "tcp_keepalives_count": "4"}
_NO_IDLE_TIMEOUT = "SELECT set_config(name, '0', false) FROM pg_settings WHERE name = 'idle_session_timeout'"
_INSTALL_LOCK = int.from_bytes(b"sidework") >> 1
_HINTS_A_SECOND, _HINT_BURST = 200, 20

_NOTIFY = "SELECT count(pg_notify(CAST(:channel AS text), hints.value)) FROM @values(hints)"


@lru_cache(512)
def _statements(script: Script, notify: bool = False) -> tuple[str, ...]:
    sources = [script] if isinstance(script, str) else list(script)
    if notify:
        sources[-1] = PostgresDriver.notifying(sources[-1])
    return tuple(translate(sql, "postgresql") for sql in sources)


class _Seat(Presence):
    def __init__(self, driver: "PostgresDriver", worker: int) -> None:
        self._driver = driver
        self._links: list[Link] = []
        system.reset_after_fork(self)
        try:
            self.provable = self._hold(worker)
        except BaseException:
            self.close()
            raise
        if not self.provable:
            self.close()

    def _hold(self, worker: int) -> bool:
        # The lock has a silent connection of its own. One that also received hints could fill up while a job
        # holds the GIL, and be dropped.
        holder = self._connect()
        if not holder.direct:
            return False
        holder.run(configure(_PRESENCE))
        # Shared, so that our own previous session, if it lingers, does not stand in the way.
        holder.run(f"SELECT pg_advisory_lock_shared({worker})")
        self._connect().run(f"LISTEN {self._driver.channel}")
        return True

    def _connect(self) -> Link:
        link = Link(self._driver.location.target)
        self._links.append(link)
        if link.direct:
            link.run(_NO_IDLE_TIMEOUT)
        return link

    def channels(self) -> list[int | socket.socket]:
        return [link.connection.fileno() for link in self._links]

    def hints(self) -> set[str]:
        heard = set()
        for link in self._links:
            try:
                link.connection.pgconn.consume_input()
                while notice := link.connection.pgconn.notifies():
                    heard.add(notice.extra.decode())
            except psycopg.Error as error:
                raise self._driver.failure(error) from error
        return heard

    def close(self) -> None:
        while self._links:
            self._links.pop().close()

    def after_fork(self) -> None:
        for link in self._links:
            link.abandon()


class PostgresDriver(Driver):
    absence_grace = 2.5  # time for a live worker to reconnect
    writes_in_parallel = True
    keeps_dead_rows = True

    def __init__(self, location: Location) -> None:
        super().__init__(location)
        self.channel = ""  # with `namespace`, known from the first connection on
        self.namespace = ""
        self.server: list[Row] = []  # what tells this database from others
        self.guests: WeakSet[object] = WeakSet()  # the application's connections that are known to lead here
        self._pool = Pool(self._connect, size=2, close_before_fork=False)
        self._hint_clock = 0.0
        self._last_hints: Collection[str] = ()

    def _connect(self) -> Link:
        link = Link(self.location.target)
        try:
            if (encoding := link.connection.info.parameter_status("server_encoding")) not in ("UTF8", "SQL_ASCII"):
                raise DatabaseError(
                    f"The database {self.location} has the encoding {encoding}, which cannot hold every job's text. "
                    "Give Sidework one made with ENCODING 'UTF8'."
                )
            if not schema.is_installed(link.run, self.engine):
                link.run("BEGIN ISOLATION LEVEL READ COMMITTED")
                link.run(f"SELECT pg_advisory_xact_lock({_INSTALL_LOCK})")
                schema.install(link.run, self.engine)
                link.run("COMMIT")
            [(table, self.namespace)] = link.run(
                "SELECT oid, CAST(CAST(relnamespace AS regnamespace) AS text) FROM pg_class "
                "WHERE oid = CAST('sidework_meta' AS regclass)"
            )
            self.channel = f"sidework_{table}"
            link.settle_in()
        except BaseException:
            link.close()
            raise
        return link

    def failure(self, error: Exception, consequence: str = "") -> DatabaseError:
        cause = " ".join(str(error).split())
        return DatabaseError(f"Cannot use the database {self.location}: {cause}{consequence}")

    def _borrow(self, consequence: str) -> Link:
        try:
            return self._pool.borrow()
        except psycopg.Error as error:
            raise self.failure(error, consequence) from None

    def _use(self, action: Callable[[Link], Result], *, repeatable: bool = True, doubt: str = "") -> Result:
        consequence, tries, give_up_at = "", 0, time.monotonic() + LOCK_PATIENCE
        while True:
            link = self._borrow(consequence)
            try:
                result = action(link)
            except psycopg.Error as error:
                lost = link.connection.closed
                # After a failover, the same address may lead to a server that takes writes.
                stale = lost or isinstance(error, errors.ReadOnlySqlTransaction)
                if stale or link.connection.info.transaction_status != psycopg.pq.TransactionStatus.IDLE:
                    self._pool.discard(link)
                else:
                    self._pool.give_back(link)
                if stale:
                    self._pool.close()  # the others are most likely as stale
                if lost:
                    consequence = doubt
                if isinstance(error, errors.UniqueViolation):
                    raise Duplicate(str(error)) from None
                if isinstance(error, errors.LockNotAvailable | errors.DeadlockDetected):
                    if time.monotonic() > give_up_at:
                        waited = f". Another connection has held a lock for {LOCK_PATIENCE:g} s. {OWN_TRANSACTION}"
                        raise self.failure(error, consequence + waited) from error
                    time.sleep(0.01)  # lets another thread have the connection
                elif (tries := tries + 1) == 3 or not (stale and repeatable):
                    raise self.failure(error, consequence) from error
            except BaseException:
                self._pool.discard(link)
                raise
            else:
                self._pool.give_back(link)
                return result

    def read(self, sql: str, params: Params) -> list[Row]:
        statements, params = _statements(sql), self.with_clock(params)
        return self._use(lambda link: link.rows(statements, params))

    def write(self, script: Script, params: Params, *, hints: Collection[str] = (), routine: bool = False) -> int:
        # Routine writes are synced too: a claim lost in a server crash would start a running job again.
        notify = bool(hints) and self._may_hint(hints)
        statements, values = _statements(script, notify), self.with_clock(params)

        def commit(link: Link) -> int:
            if notify:
                values.update(self.hint_params(hints))
            return link.changes(statements, values)

        doubt = "" if routine else " (the connection broke during a write, which may or may not be stored)"
        return self._use(commit, repeatable=not routine, doubt=doubt)

    def _may_hint(self, hints: Collection[str]) -> bool:
        """Commits that notify queue on one lock in the server, so a stream of equal hints is thinned.

        Nothing is left behind, since a worker looks again several times soon after each hint.
        """
        now = time.monotonic()
        if self._hint_clock > now + _HINT_BURST / _HINTS_A_SECOND and hints == self._last_hints:
            return False
        self._hint_clock = min(max(self._hint_clock, now) + 1 / _HINTS_A_SECOND, now + 1)
        self._last_hints = hints
        return True

    @staticmethod
    def notifying(change: str) -> str:
        """The change and its hints as one statement, to save a round trip. It gives the number of rows changed."""
        return f"WITH changed AS ({change} RETURNING 1) SELECT count(*), ({_NOTIFY}) FROM changed"

    def hint_params(self, hints: Collection[str]) -> Params:
        return {"channel": self.channel, "hints": dump(list(hints) if len(hints) < 20 else [LOOK])}

    def take(
        self, script: tuple[str, ...], params: Params, columns: str, changed: str, record: type[Record]
    ) -> list[Record]:
        statements = _statements((*script[:-1], f"{script[-1]} RETURNING {columns}"))
        params = self.with_clock(params)
        rows = self._use(lambda link: link.rows(statements, params), repeatable=False)
        return list(itertools.starmap(record, rows))

    def announce(self, hints: Collection[str]) -> None:
        with contextlib.suppress(DatabaseError):
            self.read(_NOTIFY, self.hint_params(hints))

    def attend(self, worker: int) -> Presence:
        self.read("SELECT 1", {})
        try:
            return _Seat(self, worker)
        except psycopg.Error as error:
            raise self.failure(error) from None

    def attendance(self, workers: Collection[int]) -> dict[int, bool]:
        sql = "SELECT id, NOT pg_try_advisory_xact_lock(id) FROM @rows(workers: id bigint)"
        return dict(self.read(sql, {"workers": dump([[worker] for worker in workers])}))

    def forget(self, worker: int) -> None:
        """The server has freed its lock already."""

    def close(self) -> None:
        self._pool.close()
