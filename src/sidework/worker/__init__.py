"""The worker: one loop that claims, settles and keeps house, and the threads, coroutines and children it feeds."""

from sidework.worker.loop import Worker

__all__ = ["Worker"]
