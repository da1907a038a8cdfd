"""Limits, and jobs that wait for others."""

import asyncio
import itertools
from functools import partial

from benchmarks.harness import measure, product
from benchmarks.harness.probe import URL, now, stamps
from benchmarks.harness.suite import Figure, Figures, Suite
from benchmarks.harness.trial import Trial
from sidework import Sidework

suite = Suite("No-op jobs and one worker process.")
APP = f"{__name__}:jobs"
KEYS = 100

jobs = Sidework(URL)
without_limits = Sidework(URL)  # Its worker has never heard of a limit.


def stamp(number: int) -> None:
    stamps[number] = now()


async def block(number: int) -> None:
    stamps[number] = now()
    await asyncio.Event().wait()


def tenant(number: int) -> int:
    return number % KEYS


plain = jobs.task(stamp, name="plain")
without_limits.task(stamp, name="plain")

# Limits that a drain must keep track of, but that leave it work to do.
LIMITED = {
    "concurrency-4": jobs.task(stamp, name="four", concurrency=4),
    "concurrency-1-keyed": jobs.task(stamp, name="in-order", concurrency=1, key=tenant),
    "rate": jobs.task(stamp, name="rate", rate="1000000/s"),
    "rate-keyed": jobs.task(stamp, name="rate-keyed", rate="10000/s", key=tenant),
}
# Limits that let the first job through, or the first of each key, and hold the rest; with how many start.
HOLDING = {
    "none-held": (None, 0),
    "unkeyed": (jobs.task(block, name="held", concurrency=1), 1),
    "keyed": (jobs.task(stamp, name="held-keyed", rate="1/h", key=tenant), KEYS),
}


@suite.case()
def chain(trial: Trial) -> Figures:
    """1,000 jobs, each `after` the one before; enqueued first, and then run."""
    numbers = trial.numbers(trial.size(1_000, 10))
    job = plain.enqueue(numbers[0])
    started = now()
    for number in numbers[1:]:
        job = plain.using(after=[job]).enqueue(number)
    building = now() - started
    measure.refresh_statistics(trial)
    with product.serve(trial, APP):
        finished = product.finish(trial, jobs, numbers)
    if any(stamps[parent] > stamps[child] for parent, child in itertools.pairwise(numbers)):
        raise RuntimeError("a job started before its parent")
    return {"Enqueue, s": building, "Run, s": finished - measure.first_start(numbers)}


@suite.case({"10k-parents": 10_000, "100k-parents": 100_000})
def fan_in(trial: Trial, count: int) -> Figures:
    """One job `after` many: enqueuing it, and then running them all."""
    numbers = trial.numbers(trial.size(count, count // 1000) + 1)
    *parents, child = numbers
    batch = plain.enqueue_many((number,) for number in parents)
    started = now()
    plain.using(after=batch).enqueue(child)
    linking = now() - started
    measure.refresh_statistics(trial)
    with product.serve(trial, APP):
        finished = product.finish(trial, jobs, numbers)
    if stamps[child] < measure.last_start(parents):
        raise RuntimeError("the job started before one of its parents")
    running = finished - measure.first_start(parents)
    return {"Enqueue, s": linking, "Run, s": running, "Each parent, µs": (linking + running) / len(parents) * 1e6}


@suite.case(HOLDING)
def held(trial: Trial, holding: tuple[product.Task, int]) -> Figures:
    """Another task's pick-up while a million jobs are held: by `concurrency=1`, or by a rate for each of 100 keys."""
    task, allowed = holding
    numbers = product.fill(trial, task, trial.size(1_000_000, 500)) if task else range(0)
    measure.refresh_statistics(trial)
    with product.serve(trial, APP):
        trial.wait(numbers[:allowed])
        figures = measure.pick_up(trial, product.one_by_one(plain))
        if (started := sum(bool(stamps[number]) for number in numbers)) != allowed:
            raise RuntimeError(f"the limit let {started} jobs start, instead of {allowed}")
    return figures


@suite.case({"no-limits": f"{__name__}:without_limits", "beside-limits": APP}, table="drain")
def unlimited(trial: Trial, app: str) -> Figures:
    """60,000 jobs of a task without limits: in an app that has none, and beside limited tasks."""
    return {"Drain/s": product.drain(trial, jobs, app, product.fill(trial, plain, trial.size(60_000, 100)))}


@suite.case(LIMITED, table="drain")
def limited(trial: Trial, task: product.Task) -> Figures:
    """3,000 jobs of a limited task, with 100 keys if keyed. The rates are too high to hold any back."""
    return {"Drain/s": product.drain(trial, jobs, APP, product.fill(trial, task, trial.size(3_000, 100)))}


each_parent = partial(Figure, "fan-in", "Each parent, µs")
picked = partial(Figure, "held", "Pick-up p50, ms")
drained = partial(Figure, "unlimited", "Drain/s")
suite.target("A chain of 1,000, s", Figure("chain", "Run, s"), at_most=2, store="sqlite")
suite.target("Fan-in is linear", each_parent("100k-parents"), each_parent("10k-parents"), at_most=1.25)
for limit in ("unkeyed", "keyed"):
    suite.target(f"Pick-up beside a million held, {limit}", picked(limit), picked("none-held"), at_most=1.25)
suite.target("Tasks without limits keep their drain", drained("beside-limits"), drained("no-limits"), at_least=0.97)
