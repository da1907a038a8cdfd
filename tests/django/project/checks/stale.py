"""On PostgreSQL, with CONN_MAX_AGE=None and two threads."""

import pytest
from django.db import connection
from shop.models import Order
from shop.tasks import aread, read

from sidework.django import jobs
from support.waiting import wait_for

OTHERS = (
    "FROM pg_stat_activity WHERE application_name = 'shop' AND datname = current_database() AND pid <> pg_backend_pid()"
)


def of_others(column):
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT {column} {OTHERS}")
        return cursor.fetchall()


def drop_connections():
    assert of_others("pg_terminate_backend(pid)")
    wait_for(lambda: not of_others("pid"))


@pytest.fixture
def order():
    return Order.objects.create(item="tea").id


def test_many_async_jobs_share_a_few_connections(order):
    with jobs.running():
        assert {job.result(30) for job in aread.enqueue_many([(order, 0.2)] * 40)} == {"tea"}
    assert 1 <= len(of_others("pid")) <= 2


@pytest.mark.parametrize("task", [read, aread])
def test_a_dropped_connection_fails_no_job(task, order):
    jobs.start()
    for _ in range(4):
        assert task.enqueue(order).result(30) == "tea"
        drop_connections()


@pytest.mark.parametrize("task", [read, aread])
def test_connections_end_with_the_job_by_default(task, order, monkeypatch):
    monkeypatch.setitem(connection.settings_dict, "CONN_MAX_AGE", 0)
    jobs.start()
    assert task.enqueue(order).result(30) == "tea"
    wait_for(lambda: not of_others("pid"))


def test_nor_any_hook(order):
    seen = []
    jobs.on("succeeded")(lambda event: seen.append(Order.objects.get(id=order).item))
    jobs.start()
    for number in (1, 2):
        read.enqueue(order)
        wait_for(lambda: len(seen) == number)  # noqa: B023
        drop_connections()
