import asyncio
from collections.abc import Iterable

from ardiq import Ardiq

from benchmarks.harness.probe import URL, now, stamps, tuned

WORKER = ["-c", "from ardiq.cli import main; main()", "run", f"{__name__}:app", "--quiet"]

app = Ardiq(URL, **({"concurrency": 128} if tuned() else {}))


@app.task
def plain(number: int) -> None:
    stamps[number] = now()


@app.task
async def coroutine(number: int) -> None:
    stamps[number] = now()


TASKS = {"def": plain, "async def": coroutine}


def enqueue_each(numbers: Iterable[int], kind: str) -> None:
    async def send() -> None:
        for number in numbers:
            await TASKS[kind].enqueue(number)

    asyncio.run(send())


def enqueue_batches(batches: Iterable[range], kind: str) -> None:
    async def send() -> None:
        for batch in batches:
            await app.enqueue_many(TASKS[kind].prepare(number) for number in batch)

    asyncio.run(send())


def unfinished() -> bool:
    return asyncio.run(app.queue_size()) > 0
