from collections.abc import Iterable

from procrastinate import App, PsycopgConnector

from benchmarks.harness.probe import URL, now, stamps

WORKER = ["-c", f"from {__name__} import app; app.run_worker()"]

app = App(connector=PsycopgConnector(conninfo=URL, max_size=8))  # A connection for each enqueuing thread.


@app.task
def plain(number: int) -> None:
    stamps[number] = now()


@app.task
async def coroutine(number: int) -> None:
    stamps[number] = now()


TASKS = {"def": plain, "async def": coroutine}


def install() -> None:
    app.open()
    app.schema_manager.apply_schema()


def enqueue_each(numbers: Iterable[int], kind: str) -> None:
    for number in numbers:
        TASKS[kind].defer(number=number)


def enqueue_batches(batches: Iterable[range], kind: str) -> None:
    for batch in batches:
        TASKS[kind].batch_defer(*({"number": number} for number in batch))


def unfinished() -> bool:
    query = "SELECT 1 FROM procrastinate_jobs WHERE status <> 'succeeded' LIMIT 1"
    return bool(app.connector.get_sync_connector().execute_query_all(query))
