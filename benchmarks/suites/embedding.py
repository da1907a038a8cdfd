"""What an embedded worker costs the requests of the web server that it lives in."""

import re
import socket
import statistics
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager

from benchmarks.harness.probe import URL
from benchmarks.harness.suite import Figure, Figures, Suite
from benchmarks.harness.trial import PATIENCE, Trial
from sidework import Sidework

suite = Suite("wrk against the example shops, each in one web process: Flask under gunicorn, FastAPI under uvicorn.")

SERVERS = {
    "Flask": "gunicorn --no-control-socket --threads 4 --bind 127.0.0.1:{port} benchmarks.sites.flask_site:app",
    "FastAPI": "uvicorn --no-access-log --port {port} benchmarks.sites.fastapi_site:app",
}
MILLISECONDS = {"us": 0.001, "ms": 1.0, "s": 1000.0}

jobs = Sidework(URL)


@contextmanager
def site(trial: Trial, server: str, embedded: str) -> Iterator[str]:
    """Gives the address once the server answers, and its worker, if it has one, has run a job."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]

    def listening() -> bool:
        with socket.socket() as caller:
            return caller.connect_ex(("127.0.0.1", port)) == 0

    database = URL.replace("postgresql:", "postgresql+psycopg:")
    command = ["-m", *server.format(port=port).split()]
    with trial.worker(command, SIDEWORK_URL=URL, SHOP_DATABASE=database, SIDEWORK_EMBEDDED=embedded):
        trial.until(listening, "the server listened")
        if embedded != "false":
            run(trial, "nothing")
        address = f"http://127.0.0.1:{port}"
        wrk(address, 1)
        yield address


def run(trial: Trial, task: str, *arguments: float) -> None:
    """Returns once the job has started."""
    numbers = trial.numbers(1)
    jobs.enqueue(task, numbers[0], *arguments)
    trial.wait(numbers)


def wrk(url: str, seconds: int, connections: int = 4) -> tuple[float, float]:
    """Requests a second, and their 99th percentile in milliseconds."""
    command = ["wrk", "--latency", "-t1", f"-c{connections}", f"-d{seconds}s", url]
    report = subprocess.check_output(command, text=True, timeout=seconds + PATIENCE)
    rate, slowest = re.search(r"Requests/sec:\s+(\S+)", report), re.search(r" 99%\s+([\d.]+)(\w+)", report)
    if not rate or not slowest or "Non-2xx" in report or "Socket errors" in report:
        raise RuntimeError(f"some requests failed:\n{report}")
    return float(rate[1]), float(slowest[1]) * MILLISECONDS[slowest[2]]


@suite.case(SERVERS)
def idle_worker(trial: Trial, server: str) -> Figures:
    """Requests a second with and without an idle embedded worker: the medians of runs that take turns."""
    with site(trial, server, "false") as without, site(trial, server, "true") as beside:
        rates = [(wrk(without, 1)[0], wrk(beside, 1)[0]) for _ in range(trial.size(15, 1))]
    alone, shared = map(statistics.median, zip(*rates, strict=True))
    return {"No worker, requests/s": alone, "Idle worker, requests/s": shared}


def beside_a_busy_job(trial: Trial, server: str, embedded: str) -> Figures:
    seconds = trial.size(8, 1)
    with site(trial, server, embedded) as address:
        idle = wrk(address, seconds, connections=1)[1]
        run(trial, "spin", seconds + 1.0)
        return {"Idle p99, ms": idle, "Busy p99, ms": wrk(address, seconds, connections=1)[1]}


@suite.case(SERVERS)
def busy_thread(trial: Trial, server: str) -> Figures:
    """One client's requests, before and while a CPU-bound job runs in a thread of the web process."""
    return beside_a_busy_job(trial, server, "true")


@suite.case(SERVERS)
def busy_process(trial: Trial, server: str) -> Figures:
    """The same with embedded="process"."""
    return beside_a_busy_job(trial, server, "process")


@suite.case(SERVERS)
def enqueue_in_request(trial: Trial, server: str) -> Figures:
    """Four clients whose every request enqueues a job, which the embedded worker runs meanwhile."""
    with site(trial, server, "true") as address:
        rate, slowest = wrk(f"{address}/enqueue", trial.size(5, 1))
    return {"Requests/s": rate, "Request p99, ms": slowest}


for name in SERVERS:
    suite.target(
        f"{name}: an idle worker costs under 2% of requests a second",
        Figure("idle-worker", "Idle worker, requests/s", name),
        Figure("idle-worker", "No worker, requests/s", name),
        at_least=0.98,
    )
    suite.target(
        f'{name}: with embedded="process", a CPU-bound job leaves p99 within 1.5x of idle',
        Figure("busy-process", "Busy p99, ms", name),
        Figure("busy-process", "Idle p99, ms", name),
        at_most=1.5,
    )
