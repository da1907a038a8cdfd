from collections.abc import Iterable

from celery import Celery
from redis import Redis

from benchmarks.harness.probe import URL, now, stamps

WORKER = ["-m", "celery", "--app", f"{__name__}:app", "worker", "--pool", "solo", "--without-mingle"]

app = Celery(broker=URL)
observer = Redis.from_url(URL)


@app.task
def plain(number: int) -> None:
    stamps[number] = now()


def enqueue_each(numbers: Iterable[int], kind: str) -> None:
    for number in numbers:
        plain.delay(number)


def unfinished() -> bool:
    return observer.exists("celery", "unacked") > 0
