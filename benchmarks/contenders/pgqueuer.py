from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from functools import cache

import asyncpg
import psycopg
import uvloop
from pgqueuer import Job, Queries, QueueManager

from benchmarks.harness.probe import URL, now, stamps, tuned

WORKER = ["-m", __name__]


@asynccontextmanager
async def connect() -> AsyncIterator[Queries]:
    connection = await asyncpg.connect(URL)
    try:
        yield Queries.from_asyncpg_connection(connection)
    finally:
        await connection.close()


def install() -> None:
    async def create() -> None:
        async with connect() as queries:
            await queries.install()

    uvloop.run(create())


def enqueue_each(numbers: Iterable[int], kind: str) -> None:
    async def send() -> None:
        async with connect() as queries:
            for number in numbers:
                await queries.enqueue("coroutine", b"%d" % number)

    uvloop.run(send())


def enqueue_batches(batches: Iterable[range], kind: str) -> None:
    async def send() -> None:
        async with connect() as queries:
            for batch in batches:
                payloads = [b"%d" % number for number in batch]
                await queries.enqueue(["coroutine"] * len(batch), payloads, [0] * len(batch))

    uvloop.run(send())


@cache
def observer() -> psycopg.Connection:
    return psycopg.connect(URL, autocommit=True)


def unfinished() -> bool:
    return observer().execute("SELECT 1 FROM pgqueuer LIMIT 1").fetchone() is not None


async def work() -> None:
    async with connect() as queries:
        manager = QueueManager(queries)

        @manager.entrypoint("coroutine")
        async def coroutine(job: Job) -> None:
            stamps[int(job.payload)] = now()

        await manager.run(**({"batch_size": 500} if tuned() else {}))


if __name__ == "__main__":
    uvloop.run(work())
