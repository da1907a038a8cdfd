import pytest
from asgiref.sync import async_to_sync
from django.contrib.auth.models import User
from django.test import AsyncClient, Client, override_settings
from django.urls import reverse
from shop.tasks import read

from sidework.django import jobs


def client_of(name, kind=Client, **flags):
    client = kind(enforce_csrf_checks=True)
    client.force_login(User.objects.get_or_create(username=name, **flags)[0])
    return client


async def reads_only(request):
    return "read-only" if (await request.auser()).is_staff else False


@pytest.mark.parametrize("path", ["/sidework/", "/sidework/jobs", "/sidework/metrics", "/größe/jobs?task=größe"])
def test_only_active_superusers_get_in(path):
    assert Client().get(path).status_code == 403
    assert client_of("staff", is_staff=True).get(path).status_code == 403
    assert client_of("gone", is_superuser=True, is_active=False).get(path).status_code == 403
    assert client_of("root", is_superuser=True).get(path).status_code == 200


def test_progress_and_health_need_no_login():
    visitor, job = Client(enforce_csrf_checks=True), read.enqueue(1)
    assert "sidework-progress" in visitor.get(reverse("sidework:page", args=["progress.js"])).text
    assert visitor.get(f"/sidework/progress/{job.token}").json()["state"] == "ready"
    assert visitor.get(f"/sidework/progress/{job.id}").status_code == 404
    assert visitor.post(f"/sidework/progress/{job.token}/cancel").status_code < 300
    assert job.status().state == "cancelled"
    assert visitor.get("/sidework/health").status_code == 503
    assert not jobs.is_running


@pytest.mark.parametrize("kind", [Client, AsyncClient])
def test_changes_need_no_csrf_token_but_must_come_from_this_site(kind):
    root = client_of("root", kind, is_superuser=True)
    post = async_to_sync(root.post) if kind is AsyncClient else root.post
    call = "/sidework/api/tasks/shop.tasks.read", {"kwargs": {"order_id": 1}}, "application/json"
    assert post(*call, headers={"Sec-Fetch-Site": "cross-site"}).status_code == 403
    assert jobs.find() == []
    assert [post(*call).json()["id"]] == [job.id for job in jobs.find()]


@override_settings(SIDEWORK={"AUTHORIZE": f"{__name__}.reads_only"})
def test_authorize_replaces_the_default():
    staff = client_of("staff", is_staff=True)
    assert staff.get("/sidework/").status_code == 200
    assert staff.post(f"/sidework/api/jobs/{read.enqueue(1).id}/cancel").status_code == 403
    assert client_of("root", is_superuser=True).get("/sidework/").status_code == 403
