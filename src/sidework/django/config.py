"""The SIDEWORK setting."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from inspect import signature
from typing import Any

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.http import HttpRequest

from sidework.app import Sidework
from sidework.values.errors import SideworkError

_CORE = [name.upper() for name in signature(Sidework).parameters]
_KEYS = [*_CORE, "DATABASE", "AUTHORIZE"]


class Misconfigured(SideworkError, ImproperlyConfigured):
    """The project's settings leave Sidework unable to work."""


@dataclass(frozen=True)
class Config:
    core: dict[str, Any]  # every argument of `Sidework`, with None for those left out
    database: str | None  # an alias in DATABASES
    authorize: Callable[[HttpRequest], object] | str | None

    @classmethod
    def read(cls) -> "Config":
        written = getattr(settings, "SIDEWORK", {})
        if not isinstance(written, Mapping):
            raise Misconfigured(f'SIDEWORK is a dict, such as {{"THREADS": 8}}; not a {type(written).__name__}.')
        given = {str(key).upper(): value for key, value in written.items()}
        if unknown := given.keys() - _KEYS:
            raise Misconfigured(f"SIDEWORK has no key {min(unknown)!r}. The keys are: {', '.join(_KEYS)}.")
        given["URL"] = given.get("URL") or None  # as from os.environ.get("JOBS_URL", "")
        database, authorize = given.get("DATABASE"), given.get("AUTHORIZE")
        if database is not None and given["URL"]:
            raise Misconfigured("Give SIDEWORK a URL or a DATABASE, not both.")
        if database is not None and database not in list(settings.DATABASES):
            raise Misconfigured(f'SIDEWORK["DATABASE"] is an alias in DATABASES: {", ".join(settings.DATABASES)}.')
        if not (authorize is None or isinstance(authorize, str) or callable(authorize)):
            raise Misconfigured('SIDEWORK["AUTHORIZE"] is a function of the request, or its dotted path.')
        return cls({key.lower(): given.get(key) for key in _CORE}, database, authorize)
