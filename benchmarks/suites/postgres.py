"""The conditions under which queues on PostgreSQL are known to collapse."""

import statistics
import time

import psycopg

from benchmarks.harness import measure, product
from benchmarks.harness.probe import URL, now, stamps
from benchmarks.harness.suite import Figure, Figures, Suite
from benchmarks.harness.trial import Trial
from sidework import Sidework

suite = Suite("No-op jobs. A drain counts as collapsed below half its usual rate.", stores=["postgres"])
APP = f"{__name__}:jobs"

jobs = Sidework(URL)


@jobs.task
def plain(number: int) -> None:
    stamps[number] = now()


def backlog(trial: Trial) -> range:
    return product.fill(trial, plain, trial.size(100_000, 100))


@suite.case(table="drain")
def usual(trial: Trial) -> Figures:
    """One worker, 100,000 jobs, fresh statistics."""
    return {"Drain/s": product.drain(trial, jobs, APP, backlog(trial))}


@suite.case(table="drain")
def stale_statistics(trial: Trial) -> Figures:
    """The statistics were gathered on empty tables, and autovacuum may not renew them."""
    jobs.counts()  # Creates the tables.
    with psycopg.connect(URL, autocommit=True) as connection:
        for (table,) in connection.execute("SELECT relid::regclass::text FROM pg_stat_user_tables").fetchall():
            connection.execute(f"ALTER TABLE {table} SET (autovacuum_enabled = off)")
        connection.execute("VACUUM ANALYZE")
    numbers = backlog(trial)
    with product.serve(trial, APP):
        return {"Drain/s": product.drain_rate(trial, jobs, numbers)}


@suite.case(table="drain")
def four_workers(trial: Trial) -> Figures:
    """Four worker processes compete for the same backlog."""
    numbers = backlog(trial)
    measure.refresh_statistics(trial)
    return {"Drain/s": product.drain_together(trial, jobs, APP, numbers, processes=4)}


@suite.case(table="drain")
def old_snapshot(trial: Trial) -> Figures:
    """Another connection holds a snapshot, so no dead row can go, while backlogs of 20,000 are enqueued and
    drained for a minute. The rate is that of the last three, and pick-up is measured after them.
    """
    rates: list[float] = []
    size = trial.size(20_000, 100)
    with product.serve(trial, APP), psycopg.connect(URL) as reader:
        measure.warm_up(trial, product.one_by_one(plain))
        reader.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        reader.execute("SELECT 1")  # Takes the snapshot.
        deadline = time.monotonic() + trial.size(60, 0.3)
        while time.monotonic() < deadline:
            numbers = product.fill(trial, plain, size)
            product.finish(trial, jobs, numbers)
            # From start to start, because the dead rows also slow down asking whether the drain is over.
            rates.append(size / (measure.last_start(numbers) - measure.first_start(numbers)))
        figures = {"Drain/s": statistics.median(rates[-3:]), "Jobs under the snapshot": size * len(rates)}
        return figures | measure.pick_up(trial, product.one_by_one(plain))


for case in ("stale-statistics", "four-workers", "old-snapshot"):
    suite.target(f"Drain, {case}", Figure(case, "Drain/s"), Figure("usual", "Drain/s"), at_least=0.5)
