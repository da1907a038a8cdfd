"""Storing an order as part of the application's transaction, whichever library holds that."""

import sqlite3
from collections.abc import Awaitable
from typing import Any

from sidework.store import Store
from sidework.store.guests import Bridge, is_async, libraries_of, raw_guest
from sidework.store.intake import Order, store_order
from sidework.values.errors import InvalidArguments, InvalidValue


def store_within(store: Store, connection: Any, order: Order, cap: int | None) -> str:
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
    if order.unique_key:
        raise InvalidValue(
            "unique= cannot go with a Session on another database: which job holds the key is not known "
            "until after the commit. Enqueue it then, without connection=."
        )
    alchemy.after_commit(target, lambda: store.intake.store(order, cap), on_event_loop=on_event_loop)
    return order.id


async def astore_within(store: Store, connection: Any, order: Order, cap: int | None) -> str:
    import asyncio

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
