"""The least that a durable queue with history must do on SQLite: what is left is a library's overhead."""

import json
import socket
import sqlite3
import threading
from collections.abc import Iterable
from contextlib import closing, suppress

from benchmarks.harness.probe import PATH, now, stamps, tuned

WORKER = ["-m", __name__]
BELL = "bell"  # A socket in the trial's folder.
WRITING = threading.Lock()  # Threads queue here, instead of sleeping in SQLite's busy handler.

SCHEMA = """
    PRAGMA journal_mode = WAL;
    CREATE TABLE floor_jobs (
        id INTEGER PRIMARY KEY, task TEXT NOT NULL, arguments TEXT NOT NULL,
        state TEXT NOT NULL DEFAULT 'ready', enqueued_at REAL NOT NULL, started_at REAL, finished_at REAL
    );
    CREATE INDEX floor_ready ON floor_jobs (id) WHERE state = 'ready';
"""
INSERT = "INSERT INTO floor_jobs (task, arguments, enqueued_at) VALUES ('plain', ?, ?)"
INSERT_MANY = "INSERT INTO floor_jobs (task, arguments, enqueued_at) SELECT 'plain', value, ?2 FROM json_each(?1)"
CLAIM = """
    UPDATE floor_jobs SET state = 'running', started_at = ?
    WHERE id IN (SELECT id FROM floor_jobs WHERE state = 'ready' ORDER BY id LIMIT 256)
    RETURNING id, arguments
"""
SETTLE = """
    UPDATE floor_jobs SET state = 'succeeded', finished_at = ? WHERE id IN (SELECT value FROM json_each(?))
"""


def connect(synchronous: str = "FULL") -> closing[sqlite3.Connection]:
    connection = sqlite3.connect(PATH, isolation_level=None, timeout=60)
    connection.execute(f"PRAGMA synchronous = {synchronous}")
    return closing(connection)


def install() -> None:
    with connect() as connection:
        connection.executescript(SCHEMA)


def enqueue_each(numbers: Iterable[int], kind: str) -> None:
    wake = not tuned()
    with connect() as connection, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as bell:
        for number in numbers:
            with WRITING:
                connection.execute(INSERT, (json.dumps([number]), now()))
            if wake:
                with suppress(FileNotFoundError, BlockingIOError):  # Not started yet, or already rung.
                    bell.sendto(b"!", socket.MSG_DONTWAIT, BELL)


def enqueue_batches(batches: Iterable[range], kind: str) -> None:
    with connect() as connection:
        for batch in batches:
            connection.execute(INSERT_MANY, (json.dumps([[number] for number in batch]), now()))


def unfinished() -> bool:
    with connect() as connection:  # Jobs finish in order, so the last one tells.
        (state,) = connection.execute("SELECT state FROM floor_jobs ORDER BY id DESC LIMIT 1").fetchone()
    return state != "succeeded"


def plain(number: int) -> None:
    stamps[number] = now()


def work() -> None:
    # Losing a claim or a settle only repeats a job, so neither is synced.
    with connect("NORMAL") as connection, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as bell:
        bell.bind(BELL)
        while True:
            while claimed := connection.execute(CLAIM, (now(),)).fetchall():
                for _, arguments in claimed:
                    plain(*json.loads(arguments))
                connection.execute(SETTLE, (now(), json.dumps([job_id for job_id, _ in claimed])))
            bell.recv(1)


if __name__ == "__main__":
    work()
