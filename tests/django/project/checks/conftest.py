import pytest
from django.core.management import call_command
from django.db import connections

from sidework.django.service import jobs
from sidework.values.records import State


@pytest.fixture(scope="session", autouse=True)
def tables():
    for alias in connections:
        call_command("migrate", database=alias, run_syncdb=True, verbosity=0)


@pytest.fixture(autouse=True)
def no_jobs_left():
    yield
    jobs.stop(grace=0)
    for state in State:
        for job in jobs.find(state=state, limit=1000):
            job.delete()
