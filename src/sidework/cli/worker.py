"""`sidework worker`."""

import importlib
import logging
import os
import signal
import sys

import click

from sidework.worker import Worker


@click.command()
@click.argument("app")
@click.option("--threads", type=click.IntRange(1, 1000))
@click.option("--queues")
@click.option("--burst", is_flag=True)
def worker(app: str, threads: int | None, queues: str | None, burst: bool) -> None:
    """Run jobs as a service."""
    sys.path.insert(0, os.getcwd())
    module, _, name = app.partition(":")
    jobs = getattr(importlib.import_module(module), name or "jobs")
    jobs.setups.append(module)
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    running = Worker(jobs, threads=threads, queues=queues.split(",") if queues else None, burst=burst)
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: running.stop())
    running.start()
    running.wait()
