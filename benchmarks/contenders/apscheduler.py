"""APScheduler on its SQLite store. A job is not told its due time, so a listener works out how late it was."""

import itertools
from collections.abc import Iterable

from apscheduler.events import EVENT_JOB_EXECUTED, JobExecutionEvent
from apscheduler.schedulers.background import BackgroundScheduler
from apscheduler.schedulers.blocking import BlockingScheduler

from benchmarks.harness.probe import URL, now, stamps

WORKER = ["-m", __name__]
SETTINGS = {"jobstores": {"default": {"type": "sqlalchemy", "url": URL}}, "timezone": "UTC"}

ticks = itertools.count()


def tick() -> float:
    return now()


def store(periods: Iterable[float]) -> None:
    scheduler = BackgroundScheduler(**SETTINGS)
    scheduler.start(paused=True)
    for seconds in periods:
        scheduler.add_job(f"{__name__}:tick", "interval", seconds=seconds, coalesce=True)
    scheduler.shutdown()


def record(event: JobExecutionEvent) -> None:
    stamps[next(ticks)] = event.retval - event.scheduled_run_time.timestamp()


if __name__ == "__main__":
    scheduler = BlockingScheduler(**SETTINGS)
    scheduler.add_listener(record, EVENT_JOB_EXECUTED)
    scheduler.start()
