"""The pages: path("sidework/", include("sidework.django.urls"))."""

from django.urls import path

from sidework.django.views import pages

app_name = "sidework"
urlpatterns = [
    path("", pages, name="index"),
    path("<path:page>", pages, name="page"),
]
