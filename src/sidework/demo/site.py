"""The shop's pages: a plain WSGI application."""

import calendar
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any
from wsgiref.types import WSGIApplication

from jinja2 import Environment, PackageLoader, StrictUndefined
from werkzeug import Request, Response
from werkzeug.exceptions import BadRequest
from werkzeug.middleware.dispatcher import DispatcherMiddleware
from werkzeug.middleware.shared_data import SharedDataMiddleware
from werkzeug.routing import Map, Rule
from werkzeug.utils import redirect

from sidework import State
from sidework.demo.sales import combine
from sidework.demo.shop import clock_file, jobs, sales_report
from sidework.web.access import refuse_cross_site

PREFIX = "/sidework"
SIZES = {"100,000 orders": 100_000, "2 million orders": 2_000_000, "20 million orders": 20_000_000}
USUAL_SIZE = "2 million orders"
_HEADERS = {"Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'", "Cache-Control": "no-store"}

_templates = Environment(loader=PackageLoader("sidework.demo"), autoescape=True, undefined=StrictUndefined)
_templates.filters["dollars"] = lambda cents: f"${cents / 100:,.0f}"
_templates.globals.update(prefix=PREFIX, sizes=SIZES, usual_size=USUAL_SIZE, month_names=calendar.month_abbr[1:])


def _render(template: str, **context: object) -> Response:
    return Response(_templates.get_template(template).render(context), mimetype="text/html", headers=_HEADERS)


def _newest_report() -> dict[str, Any]:
    job = max(jobs.find(task=sales_report), key=lambda job: job.id, default=None)
    status = job and job.status()
    months = job.result() if job and status and status.state is State.SUCCEEDED else []
    return {"job": job, "status": status, "months": months, "year": combine(months)}


def _newest_times() -> list[str]:
    clock_file().touch()
    with clock_file().open(encoding="utf-8") as file:
        return [line.strip() for line in reversed(deque(file, 5))]


def home(request: Request) -> Response:
    return _render("home.html", times=_newest_times(), **_newest_report())


def clock(request: Request) -> Response:
    return _render("clock.html", times=_newest_times())


def report(request: Request) -> Response:
    return _render("report.html", **_newest_report())


def start_report(request: Request) -> Response:
    if (size := request.form.get("size", USUAL_SIZE)) not in SIZES:
        raise BadRequest(f"The size must be one of: {'; '.join(SIZES)}.")
    sales_report.using(unique="sales report").enqueue(SIZES[size])  # a second click joins the first
    return redirect("/", 303)


_ROUTES = Map(
    [
        Rule("/", endpoint=home, methods=["GET"]),
        Rule("/clock", endpoint=clock, methods=["GET"]),
        Rule("/report", endpoint=report, methods=["GET"]),
        Rule("/report", endpoint=start_report, methods=["POST"]),
    ]
)


@Request.application
def _shop(request: Request) -> Response:
    request.max_content_length = 10_000
    view: Callable[[Request], Response] = _ROUTES.bind_to_environ(request.environ).match()[0]
    if request.method == "POST":
        refuse_cross_site(request)
    return view(request)


def create_site(pages: WSGIApplication) -> WSGIApplication:
    """The shop, with Sidework's pages under the prefix."""
    shop = SharedDataMiddleware(_shop, {"/static": str(Path(__file__).with_name("static"))}, cache_timeout=0)
    return DispatcherMiddleware(shop, {PREFIX: pages})
