"""An SQLite file that the application writes too, when its framework can tell us of open transactions.

SQLite has one write lock. A thread that holds it through the application's connection would wait for itself on
ours, so whatever that thread asks of the store goes through its transaction instead.
"""

import sqlite3
from collections.abc import Callable, Collection, Iterable

from sidework.store.driver import Duplicate, Params, Row, Script
from sidework.store.guests import Guest, guest_if_ours
from sidework.store.intake import Intake, Order, store_order
from sidework.store.location import Location
from sidework.store.parts import Store
from sidework.store.sqlite import SQLiteDriver

# The connections on which the calling thread has a transaction open.
OpenConnections = Callable[[], Iterable[sqlite3.Connection]]


class _Driver(SQLiteDriver):
    def __init__(self, location: Location, open_connections: OpenConnections) -> None:
        super().__init__(location)
        self._open_connections = open_connections

    def guest(self) -> Guest | None:
        for connection in self._open_connections():
            if guest := guest_if_ours(self, connection):
                return guest
        return None

    def read(self, sql: str, params: Params) -> list[Row]:
        guest = self.guest()
        return guest.read(sql, params) if guest else super().read(sql, params)

    def write(self, script: Script, params: Params, *, hints: Collection[str] = (), routine: bool = False) -> int:
        if not (guest := self.guest()):
            return super().write(script, params, hints=hints, routine=routine)
        try:
            return guest.write(script, params, hints=hints)
        except sqlite3.IntegrityError as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_CONSTRAINT_UNIQUE:
                raise Duplicate(str(error)) from None
            raise


class _Intake(Intake):
    _driver: _Driver

    def store(self, order: Order, cap: int | None) -> str:
        if guest := self._driver.guest():  # other threads' orders must not share a commit that may never come
            return store_order(guest, order, cap)
        return super().store(order, cap)


class SharedFileStore(Store):
    driver: _Driver

    def __init__(self, location: Location, open_connections: OpenConnections) -> None:
        super().__init__(location, _Driver(location, open_connections))
        self.intake = _Intake(self.driver)

    @property
    def secret(self) -> str:
        if not self.driver.installed:  # the transaction that made the tables may yet be rolled back
            vars(self).pop("secret", None)
        return super().secret
