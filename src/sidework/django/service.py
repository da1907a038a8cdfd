"""The project's `jobs` for a process that manage.py did not start. Importing this sets Django up."""

import django

from sidework.django import jobs
from sidework.django.testruns import adopt_test_databases

adopt_test_databases()
django.setup()

__all__ = ["jobs"]
