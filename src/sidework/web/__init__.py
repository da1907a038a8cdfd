"""The pages and the HTTP API. `wsgi` and `asgi` add them, and a worker, to an application of any framework."""

from sidework.web.mount import asgi, wsgi

__all__ = ["asgi", "wsgi"]
