from django.contrib.auth.decorators import login_not_required
from django.http import HttpResponse
from django.urls import include, path

from shop import tasks
from shop.models import Order


@login_not_required
def order(request, item):
    job = tasks.read.enqueue(Order.objects.create(item=item).id)
    if item == "broken":
        raise RuntimeError("after the enqueue")
    return HttpResponse(job.token)


@login_not_required
def start(request, name):
    return HttpResponse(getattr(tasks, name).enqueue().id)


urlpatterns = [
    path("order/<item>", order),
    path("start/<name>", start),
    path("sidework/", include("sidework.django.urls")),
    path("größe/", include("sidework.django.urls", namespace="again")),
]
