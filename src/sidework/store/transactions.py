"""Storing an order as part of the application's transaction, whichever library holds that."""

import operator
import sqlite3
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from functools import partial, singledispatch
from typing import Any

from sidework.store.guests import Bridge, is_async, libraries_of, raw_guest
from sidework.store.intake import Order, check_room, store_order
from sidework.store.parts import Store
from sidework.values.errors import InvalidArguments, InvalidValue


class Transaction(ABC):
    """A framework's transaction, which knows how to take an order."""

    @abstractmethod
    def store(self, store: Store, order: Order, cap: int | None) -> str: ...

    @abstractmethod
    async def astore(self, store: Store, order: Order, cap: int | None) -> str: ...


@singledispatch
def as_transaction(connection: object) -> Transaction | None:
    """An integration registers its framework's kinds of connection here."""
    return connection if isinstance(connection, Transaction) else None


def deferred(store: Store, order: Order, cap: int | None) -> Callable[[], object]:
    """What stores the order once a transaction on another database has committed. It is too late to refuse then."""
    if order.unique_key:
        raise InvalidValue(
            "unique= cannot go with a transaction on another database: which job holds the key is not known "
            "until after the commit. Enqueue it then, without connection=."
        )
    check_room(store.driver, len(order.payloads), cap)
    return lambda: store.intake.store(order, None)


def store_within(store: Store, connection: Any, order: Order, cap: int | None) -> str:
    if transaction := as_transaction(connection):
        return transaction.store(store, order, cap)
    if is_async(connection):
        raise InvalidArguments(f"connection= is an {type(connection).__name__}, so use `await ....aenqueue()`.")
    return _store(connection, store, order, cap)


def _store(
    connection: Any,
    store: Store,
    order: Order,
    cap: int | None,
    bridge: Bridge | None = None,
    *,
    on_event_loop: bool = False,
) -> str:
    if "sqlalchemy" not in libraries_of(connection):
        return store_order(raw_guest(store.driver, connection, bridge), order, cap)
    from sidework.store import alchemy

    target: Any = alchemy.unwrap(connection)
    if guest := alchemy.alchemy_guest(store.driver, target):
        return store_order(guest, order, cap)
    call: Any = alchemy.call_off_loop if on_event_loop else operator.call
    storing = call(partial(deferred, store, order, cap))
    alchemy.after_commit(target, lambda: call(storing))
    return order.id


async def astore_within(store: Store, connection: Any, order: Order, cap: int | None) -> str:
    import asyncio

    if transaction := as_transaction(connection):
        return await transaction.astore(store, order, cap)
    if isinstance(connection, sqlite3.Connection) or not is_async(connection):
        return _store(connection, store, order, cap)  # it may be tied to this thread
    if "sqlalchemy" in libraries_of(connection):
        target = connection() if callable(connection) else connection  # an async_scoped_session
        if hasattr(target, "run_sync"):
            return str(await target.run_sync(_store, store, order, cap, on_event_loop=True))
        raise InvalidArguments(f"connection= takes a connection or a session, not an {type(target).__name__}.")

    loop = asyncio.get_running_loop()

    async def awaited(pending: Awaitable[Any]) -> Any:
        return await pending

    def bridge(pending: Awaitable[Any]) -> Any:
        return asyncio.run_coroutine_threadsafe(awaited(pending), loop).result()

    storing = asyncio.ensure_future(asyncio.to_thread(_store, connection, store, order, cap, bridge))
    try:
        return await asyncio.shield(storing)
    finally:
        await asyncio.wait([storing])  # if we are cancelled, do not use the connection after its rollback
