"""Each of these runs one module of project/checks."""

from importlib.util import find_spec

import pytest

BACKEND = "sidework.django.backend.SideworkBackend"
TASKS = {
    "default": {"BACKEND": BACKEND, "QUEUES": ["default", "reports"]},
    "patient": {"BACKEND": BACKEND, "OPTIONS": {"retries": 2, "backoff": 0}},
    "hasty": {"BACKEND": BACKEND, "OPTIONS": {"TIMEOUT": "1.5s"}},
    "immediate": {"BACKEND": "django.tasks.backends.immediate.ImmediateBackend"},
}
django_6 = pytest.mark.skipif(not find_spec("django.tasks"), reason="django.tasks came with Django 6")


def test_transactions_on_the_same_database(make_site):
    make_site({"ATOMIC_REQUESTS": True}).check("atomic")


def test_transactions_on_another_database(make_site, tmp_path):
    make_site({"ATOMIC_REQUESTS": True}, SIDEWORK={"URL": f"sqlite:///{tmp_path}/apart.db"}).check("atomic")


@pytest.mark.only("postgres")
@pytest.mark.unpooled
def test_stale_connections(make_site, url):
    persistent = {"CONN_MAX_AGE": None, "OPTIONS": {"application_name": "shop"}}
    make_site(persistent, SIDEWORK={"URL": url, "THREADS": 2}).check("stale")


def test_pages(make_site):
    make_site({"ATOMIC_REQUESTS": True}).check("pages")


@django_6
def test_tasks_backend(make_site):
    make_site(TASKS=TASKS).check("backend")


@django_6
def test_a_worker_finds_tasks_in_modules_that_it_has_not_imported(make_site, jobs):
    site = make_site(TASKS=TASKS)
    site.script("from shop.elsewhere import borrowed; borrowed.using(backend='default').enqueue()")
    [job] = jobs.find()
    stranger = jobs.enqueue("shop.tests.anything")
    site.manage("sidework", "worker", "--burst")
    assert job.result(0) == "lent"
    assert stranger.status().state == "ready"
    assert "lent" in site.script(
        f"from django.tasks import default_task_backend as b; print(b.get_result({job.id!r}).return_value)"
    )
