"""A record of what really ran, kept outside the database and shared between processes."""

import json
import os
import time
from pathlib import Path
from typing import Any, NamedTuple

from support.waiting import PATIENCE, wait_for


class Entry(NamedTuple):
    event: str
    value: Any
    pid: int
    time: float


class Ledger:
    def __init__(self, folder):
        self._folder = Path(folder)
        self._file = self._folder / "ledger.jsonl"
        self._file.touch()

    def write(self, event, value=None):
        """Append one entry. A single write keeps lines whole, among processes and under SIGKILL."""
        with self._file.open("ab", buffering=0) as file:
            file.write(json.dumps([event, value, os.getpid(), time.time()]).encode() + b"\n")

    def entries(self, event):
        *lines, _unfinished = self._file.read_bytes().split(b"\n")
        return [entry for line in lines if (entry := Entry(*json.loads(line))).event == event]

    def values(self, event):
        return [entry.value for entry in self.entries(event)]

    def wait_for(self, event, count=1, timeout=PATIENCE):
        """Return the event's entries once there are at least `count`."""
        __tracebackhide__ = True
        wait_for(lambda: len(self.entries(event)) >= count, timeout, what=f"{count} x {event!r}")
        return self.entries(event)

    def hold(self, gate="go"):
        """In a job: block until the test calls `release`."""
        wait_for((self._folder / f"{gate}.gate").exists, 10 * PATIENCE, what=f"the gate {gate!r}")

    def release(self, gate="go"):
        (self._folder / f"{gate}.gate").touch()
