"""Sidework as a Django app. Add "sidework.django" to INSTALLED_APPS, and import `jobs` from here."""

from sidework.django.project import ProjectSidework

jobs = ProjectSidework()

__all__ = ["jobs"]
