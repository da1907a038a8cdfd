"""What monitoring asks for."""

from werkzeug import Response

from sidework.web.routing import Routes
from sidework.web.visit import Visit

routes = Routes()


@routes.get("/health", public=True)
def health(visit: Visit) -> Response:
    return Response("ok\n") if visit.jobs.healthy() else Response("unavailable\n", 503)
