"""The least that a durable queue with history must do on PostgreSQL."""

import json
from collections.abc import Iterable
from functools import cache

import psycopg

from benchmarks.harness.probe import URL, now, stamps, tuned

WORKER = ["-m", __name__]

SCHEMA = """
    CREATE TABLE floor_jobs (
        id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, task text NOT NULL, arguments text NOT NULL,
        state text NOT NULL DEFAULT 'ready', enqueued_at timestamptz NOT NULL DEFAULT now(),
        started_at timestamptz, finished_at timestamptz
    );
    CREATE INDEX floor_ready ON floor_jobs (id) WHERE state = 'ready';
"""
INSERT = "INSERT INTO floor_jobs (task, arguments) VALUES ('plain', %s)"
INSERT_MANY = "INSERT INTO floor_jobs (task, arguments) SELECT 'plain', json_array_elements_text(%s::json)"
CLAIM = """
    UPDATE floor_jobs SET state = 'running', started_at = now()
    WHERE id = ANY(ARRAY(
        SELECT id FROM floor_jobs WHERE state = 'ready' ORDER BY id LIMIT 256 FOR UPDATE SKIP LOCKED
    ))
    RETURNING id, arguments
"""
SETTLE = "UPDATE floor_jobs SET state = 'succeeded', finished_at = now() WHERE id = ANY(%s::bigint[])"


def connect() -> psycopg.Connection:
    return psycopg.connect(URL, autocommit=True)


observer = cache(connect)


def install() -> None:
    observer().execute(SCHEMA)


def enqueue_each(numbers: Iterable[int], kind: str) -> None:
    insert = INSERT if tuned() else INSERT + " RETURNING pg_notify('floor', '')"
    with connect() as connection:
        for number in numbers:
            connection.execute(insert, [json.dumps([number])])


def enqueue_batches(batches: Iterable[range], kind: str) -> None:
    with connect() as connection:
        for batch in batches:
            connection.execute(INSERT_MANY, [json.dumps([[number] for number in batch])])


def unfinished() -> bool:
    # Jobs finish in order, so the last one tells.
    (state,) = observer().execute("SELECT state FROM floor_jobs ORDER BY id DESC LIMIT 1").fetchone()
    return state != "succeeded"


def plain(number: int) -> None:
    stamps[number] = now()


def work() -> None:
    with connect() as connection, connect() as listener:
        listener.execute("LISTEN floor")
        # Losing a claim or a settle only repeats a job, so neither is synced.
        connection.execute("SET synchronous_commit = off")
        while True:
            while claimed := connection.execute(CLAIM).fetchall():
                for _, arguments in claimed:
                    plain(*json.loads(arguments))
                connection.execute(SETTLE, ["{" + ",".join(str(job_id) for job_id, _ in claimed) + "}"])
            list(listener.notifies(stop_after=1))


if __name__ == "__main__":
    work()
