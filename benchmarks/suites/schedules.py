"""How punctual schedules are, and what it costs to have many."""

import itertools
import time
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from functools import partial

from benchmarks.harness import measure, product
from benchmarks.harness.probe import URL, now, stamps
from benchmarks.harness.suite import Figure, Figures, Suite, Variant
from benchmarks.harness.trial import Trial
from sidework import Every, Sidework, current_job

suite = Suite("Schedules are stored by one process and fired by a worker in another.")
APP = f"{__name__}:jobs"
PERIOD = 0.11  # Not a round number, so that it falls in step with no polling interval.
DAY = 86_400
CONTENDERS = [
    Variant("sidework", "sidework", package="sidework", note="Each tick is a stored job; a crash reruns it"),
    Variant(
        "apscheduler", "apscheduler", ["sqlite"], "apscheduler", "Only the schedule is stored; a crash loses a tick"
    ),
]

jobs = Sidework(URL)
ticks = itertools.count()


@jobs.task
def tick() -> None:
    started = now()
    stamps[next(ticks)] = started - current_job().scheduled_for.timestamp()


@jobs.task
def plain(number: int) -> None:
    stamps[number] = now()


def store(periods: Iterable[float]) -> None:
    for index, seconds in enumerate(periods):
        jobs.schedules.put(f"tick-{index}", tick, Every(timedelta(seconds=seconds)))


@suite.case(CONTENDERS, table="lateness")
def lateness(trial: Trial, contender: str) -> Figures:
    """From a tick's due time to its job's first line, over 30 ticks of the only schedule."""
    return measure.percentiles("Alone", _lateness(trial, contender, stored=1))


@suite.case(CONTENDERS, table="lateness")
def lateness_among_many(trial: Trial, contender: str) -> Figures:
    """The same, with 10,000 schedules stored; the others are not due."""
    return measure.percentiles("Of 10,000", _lateness(trial, contender, stored=trial.size(10_000, 20)))


def _lateness(trial: Trial, contender: str, stored: int) -> list[float]:
    periods = [DAY] * (stored - 1) + [PERIOD]
    if contender == "sidework":
        store(periods)
        worker = product.serve(trial, APP)
    else:
        from benchmarks.contenders import apscheduler

        apscheduler.store(periods)
        worker = trial.worker(apscheduler.WORKER)
    measure.refresh_statistics(trial)
    trial.numbers(3)  # The first ticks catch up on those missed while the worker started.
    numbers = trial.numbers(trial.size(30, 3))
    with worker:
        trial.wait(numbers)
    return [stamps[number] for number in numbers]


@suite.case({"1-stored": 1, "10k-stored": 10_000})
def idle(trial: Trial, stored: int) -> Figures:
    """A worker over four seconds, with this many schedules stored and none due."""
    store([DAY] * trial.size(stored, min(stored, 20)))
    measure.refresh_statistics(trial)
    with product.serve(trial, APP) as worker:
        measure.warm_up(trial, product.one_by_one(plain))
        return measure.idle_cost(trial, worker, seconds=4)


@suite.case()
def all_due(trial: Trial) -> Figures:
    """10,000 schedules fall due at the same instant: the time until the last of their jobs has started."""
    numbers = trial.numbers(trial.size(10_000, 20))
    due = now() + 1.5 * len(numbers) * _seconds_to_put(trial) + 3  # Time to store them, and to start a worker.
    rule = Every("1 day", start=datetime.fromtimestamp(due, UTC))
    for number in numbers:
        jobs.schedules.put(f"due-{number}", plain, rule, args=(number,))
    measure.refresh_statistics(trial)
    with product.serve(trial, APP):
        measure.warm_up(trial, product.one_by_one(plain))
        product.sleep_until(due)
        product.finish(trial, jobs, numbers)
    return {"All started, s": measure.last_start(numbers) - due}


def _seconds_to_put(trial: Trial) -> float:
    jobs.counts()  # Creates the tables.
    count, started = trial.size(300, 5), time.perf_counter()
    store([DAY] * count)
    return (time.perf_counter() - started) / count


alone = partial(Figure, "lateness", "Alone p50, ms")
among_many = partial(Figure, "lateness-among-many", "Of 10,000 p50, ms")
idle_cpu = partial(Figure, "idle", "Idle CPU, %")
for text, figure in {"Lateness p50": alone, "Lateness p50 among 10,000": among_many}.items():
    suite.target(text, figure("sidework"), figure("apscheduler"), at_most=1, store="sqlite")
    suite.target(f"{text}, ms", figure("sidework"), at_most=5, store="postgres")
suite.target("Lateness is flat up to 10,000", among_many("sidework"), alone("sidework"), at_most=1.25)
suite.target("Idle CPU is flat up to 10,000", idle_cpu("10k-stored"), idle_cpu("1-stored"), at_most=1.25)
suite.target("Idle CPU with 10,000, %", idle_cpu("10k-stored"), at_most=0.3)
suite.target("10,000 due together are queued, and even started, s", Figure("all-due", "All started, s"), at_most=1)
