from collections.abc import Iterable

import django
from django.apps import apps
from django.conf import settings
from django.core.management import call_command
from django.tasks import task

from benchmarks.harness.probe import PATH, now, stamps

WORKER = ["-c", f"from {__name__} import work; work()"]  # With -m, its tasks would be imported twice.

settings.configure(
    INSTALLED_APPS=["django_tasks_db"],
    TASKS={"default": {"BACKEND": "django_tasks_db.DatabaseBackend"}},
    DATABASES={
        "default": {
            "ENGINE": "django.db.backends.sqlite3",
            "NAME": PATH,
            "CONN_MAX_AGE": None,  # Or the worker reconnects for every job.
            "OPTIONS": {"init_command": "PRAGMA journal_mode = WAL", "timeout": 60},
        }
    },
)
django.setup()


@task
def plain(number: int) -> None:
    stamps[number] = now()


@task
async def coroutine(number: int) -> None:
    stamps[number] = now()


TASKS = {"def": plain, "async def": coroutine}


def install() -> None:
    call_command("migrate", verbosity=0)


def enqueue_each(numbers: Iterable[int], kind: str) -> None:
    for number in numbers:
        TASKS[kind].enqueue(number)


def unfinished() -> bool:
    return apps.get_model("django_tasks_database", "DBTaskResult").objects.exclude(status="SUCCESSFUL").exists()


def work() -> None:
    call_command("db_worker", "--no-startup-delay", verbosity=0)
