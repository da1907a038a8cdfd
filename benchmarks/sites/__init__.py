"""The example shops, with what the embedding suite needs added. Web servers import these."""

from benchmarks.harness.probe import now, stamps


def nothing(number: int) -> None:
    stamps[number] = now()


def spin(number: int, seconds: float) -> None:
    """Pure Python, so it wants the GIL all the time."""
    stamps[number] = now()
    while now() < stamps[number] + seconds:
        sum(range(1000))
