"""What the producer and the workers of a trial share. Workers import it, so it stays light.

Every job gets a number, and its first line is `stamps[number] = now()`. The stamps are shared memory,
so they cost every contender the same few nanoseconds, and watching them touches no database.
"""

import mmap
import os
from time import time as now  # The wall clock, because stamps are compared with due times.

__all__ = ["PATH", "STAMP_BYTES", "URL", "now", "stamps", "tuned"]

STAMP_BYTES = 8 * 20_000_000  # Sparse: only the pages in use take memory.
URL = os.environ.get("BENCH_URL", "sqlite:///never-opened.db")  # The command imports suites outside any trial.
PATH = URL.removeprefix("sqlite:///")


def tuned() -> bool:
    """Whether peers use their settings for throughput, instead of their defaults."""
    return "BENCH_TUNED" in os.environ


def _map_stamps() -> mmap.mmap:
    if "BENCH_STAMPS" not in os.environ:
        return mmap.mmap(-1, STAMP_BYTES)
    with open(os.environ["BENCH_STAMPS"], "r+b") as file:
        memory = mmap.mmap(file.fileno(), STAMP_BYTES)
    memory.madvise(mmap.MADV_RANDOM)  # Pages read ahead would count as the worker's memory.
    return memory


stamps = memoryview(_map_stamps()).cast("d")
