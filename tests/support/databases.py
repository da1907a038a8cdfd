"""Reaching a test's database directly, as the application's own code would."""

import sqlite3
from contextlib import closing
from urllib.parse import urlsplit

from support.waiting import PATIENCE


def sqlite_path(url):
    return url.removeprefix("sqlite:///")


def connect(url):
    """A sqlite3 or psycopg connection with the driver's default transactions."""
    if url.startswith("sqlite"):
        return sqlite3.connect(sqlite_path(url), timeout=PATIENCE)
    import psycopg

    return psycopg.connect(url, prepare_threshold=None)


def sql(url, statement):
    """Run one statement outside any transaction and return its rows."""
    with closing(connect(url)) as connection:
        if url.startswith("sqlite"):
            connection.isolation_level = None
        else:
            connection.autocommit = True
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else []


def via(url, port):
    """The same database, reached through another loopback port."""
    parts = urlsplit(url)
    login, at, _ = parts.netloc.rpartition("@")
    return parts._replace(netloc=f"{login}{at}127.0.0.1:{port}").geturl()
