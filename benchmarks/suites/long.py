"""What the tools for long jobs cost: progress, steps and isolation."""

from collections.abc import Iterable
from functools import partial
from time import perf_counter

from werkzeug.test import create_environ

from benchmarks.contenders.roster import FLOOR
from benchmarks.harness import measure, product
from benchmarks.harness.probe import URL, now, stamps
from benchmarks.harness.suite import Figure, Figures, Suite
from benchmarks.harness.trial import PATIENCE, Trial
from sidework import Sidework, current_job
from sidework.web import wsgi

suite = Suite("Calls are timed inside a real job, in a worker process.")
APP = f"{__name__}:jobs"

jobs = Sidework(URL)


@jobs.task
def time_track(count: int) -> float:
    started = perf_counter()
    for _ in current_job().track(range(count)):
        pass
    return (perf_counter() - started) / count


@jobs.task
def time_progress(count: int) -> float:
    job, started = current_job(), perf_counter()
    for done in range(1, count + 1):
        job.progress(done, count, "Counting")
    return (perf_counter() - started) / count


def double(number: int) -> int:
    return 2 * number


@jobs.task
def time_steps(count: int) -> float:
    job, started = current_job(), perf_counter()
    for number in range(count):
        job.step(f"step-{number}", double, number)
    return (perf_counter() - started) / count


@jobs.task(isolated=True)
def in_child(number: int) -> None:
    stamps[number] = now()


def _seconds_each(trial: Trial, task: product.Task, count: int, *, reports_progress: bool = True) -> float:
    job = task.enqueue(count)
    with product.serve(trial, APP):
        trial.until(lambda: job.status().state.finished, "the job had finished", every=0.25)
    seconds = job.result(PATIENCE)
    if reports_progress and (progress := job.status().progress).done != count:
        raise RuntimeError(f"the job's last progress was stored as {progress}")
    return seconds


@suite.case(table="progress")
def track(trial: Trial) -> Figures:
    """An empty loop over `track(range(2_000_000))`."""
    return {"Each, µs": _seconds_each(trial, time_track, trial.size(2_000_000, 1_000)) * 1e6}


@suite.case(table="progress")
def progress(trial: Trial) -> Figures:
    """500,000 calls of `progress(done, total, message)`."""
    return {"Each, µs": _seconds_each(trial, time_progress, trial.size(500_000, 1_000)) * 1e6}


@suite.case(table="progress")
def progress_request(trial: Trial) -> Figures:
    """The progress bar's request for a job that has reported, through the WSGI application, without a network."""
    job = time_progress.enqueue(1)
    with jobs.running():
        job.result(PATIENCE)
    application, statuses = wsgi(lambda *_: [], Sidework(URL, embedded=False)), set()
    request = create_environ(f"/sidework/progress/{job.token}")

    def ask_each(turns: Iterable[int]) -> None:
        for _ in turns:
            b"".join(application(dict(request), lambda status, _: statuses.add(status)))

    rate = measure.call_rate(ask_each, trial.size(1, 0.02))
    if statuses != {"200 OK"}:
        raise RuntimeError(f"the requests were answered with {statuses}")
    return {"Each, µs": 1e6 / rate}


@suite.case()
def step(trial: Trial) -> Figures:
    """1,000 steps of one job, beside bare synced inserts of one row into the same database."""
    seconds = _seconds_each(trial, time_steps, trial.size(1_000, 10), reports_progress=False)
    floor = FLOOR.load(trial.store, tuned=True)
    commits = measure.call_rate(partial(floor.enqueue_each, kind="def"), trial.size(1, 0.02))
    return {"Step, ms": seconds * 1000, "Synced commit, ms": 1000 / commits}


@suite.case()
def isolated(trial: Trial) -> Figures:
    """A backlog of 5,000 no-op jobs with `isolated=True`, once the children are warm."""
    with product.serve(trial, APP):
        product.finish(trial, jobs, product.fill(trial, in_child, trial.size(200, 5)))
        numbers = product.fill(trial, in_child, trial.size(5_000, 20))
        return {"Drain/s": product.drain_rate(trial, jobs, numbers)}


suite.target("track(), µs an item", Figure("track", "Each, µs"), at_most=1)
suite.target(
    "A step costs about one synced commit", Figure("step", "Step, ms"), Figure("step", "Synced commit, ms"), at_most=1.5
)
suite.target("A progress request, µs", Figure("progress-request", "Each, µs"), at_most=1000)
suite.target("Isolated jobs a second", Figure("isolated", "Drain/s"), at_least=2_000)
