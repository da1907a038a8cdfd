"""The JSON API. Each docstring becomes the operation's text in the OpenAPI document."""

from datetime import datetime
from functools import partial
from typing import Annotated, Literal
from urllib.parse import quote

from msgspec import Meta, Raw, Struct
from werkzeug import Response

from sidework.operations import actions, figures, health, listing, schedules, starting
from sidework.operations import records as r
from sidework.operations.detail import job_detail
from sidework.operations.fields import InvalidField, blaming
from sidework.operations.filters import JobFilter
from sidework.tasks.options import MAX_PRIORITY
from sidework.values.records import State
from sidework.web import openapi
from sidework.web.endpoints import Endpoint, endpoint
from sidework.web.routing import Routes
from sidework.web.visit import Visit, json_response

MAX_START_BODY = 1024 * 1024
BULK_SECONDS = 5.0

routes = Routes()
get, post = partial(endpoint, routes, "GET"), partial(endpoint, routes, "POST")


class Start(Struct, forbid_unknown_fields=True):
    """A call. `delay` is seconds, or text such as "5m". The job waits for those in `after` to succeed."""

    args: list[Raw] = []
    kwargs: dict[str, Raw] = {}
    delay: float | str | None = None
    run_at: Annotated[datetime, Meta(tz=True)] | None = None
    queue: str | None = None
    priority: Annotated[int, Meta(ge=-MAX_PRIORITY, le=MAX_PRIORITY)] | None = None
    unique: str | None = None
    after: list[str] = []


class Started(Struct):
    """`token` opens the job's progress and Cancel button to whoever holds it."""

    id: str
    state: State
    token: str


class JobQuery(JobFilter, frozen=True, kw_only=True):
    after: str | None = None
    limit: Annotated[int, Meta(ge=1, le=listing.MAX_PAGE)] = 50


class Selection(JobFilter, frozen=True, kw_only=True):
    """Either `ids`, or at least one condition of a filter. `after` continues an action that ran out of time."""

    ids: Annotated[list[str], Meta(max_length=1000)] | None = None
    after: str | None = None


class ScheduleQuery(Struct):
    after: str | None = None
    limit: Annotated[int, Meta(ge=1, le=schedules.MAX_PAGE)] = 50


class RunsQuery(Struct):
    runs: Annotated[int, Meta(ge=1, le=1000)] = schedules.STRIP


class SpanQuery(Struct):
    span: Literal["10m", "1h", "24h"] = "1h"


class Overview(Struct):
    health: r.Verdict
    counts: dict[str, r.Count]
    activity: list[r.Period]


class Paused(Struct):
    name: str
    paused: bool


@routes.get("/api/openapi.json")
def describe(visit: Visit) -> Response:
    endpoints = [route.handler for route in routes if isinstance(route.handler, Endpoint)]
    prefix = visit.headers.get("X-Forwarded-Prefix", "").rstrip("/")
    root = quote(visit.root_path if visit.root_path.startswith(prefix) else prefix + visit.root_path)
    return json_response(openapi.document(endpoints, root or "/"))


@get("/api/overview")
def get_overview(visit: Visit, query: SpanQuery) -> Overview:
    """The verdict on health, the jobs in each state, and recent activity."""
    jobs = visit.jobs
    return Overview(health.verdict(jobs), figures.state_counts(jobs), figures.activity(jobs, query.span))


@get("/api/tasks")
def list_tasks(visit: Visit) -> list[r.TaskFigures]:
    """Each task's counts and run times."""
    return figures.tasks(visit.jobs)


@post("/api/tasks/<path:name>", status=202, max_body=MAX_START_BODY)
def start_task(visit: Visit, name: str, body: Start) -> Started:
    """Start a registered task.

    The arguments are converted by the task's annotations. The answer comes once the job is stored.
    """
    options = {option: getattr(body, option) for option in ("delay", "run_at", "queue", "priority", "unique", "after")}
    job = starting.start_task(visit.jobs, name, body.args, body.kwargs, **options)
    return Started(job.id, job.status().state, job.token)


@get("/api/jobs")
def list_jobs(visit: Visit, query: JobQuery) -> r.JobPage:
    """A page of jobs.

    `since` and `until` take an ISO time, or an age such as "2h". `search` is text in the task's name, the
    arguments or the error. `failure` comes from a group of failures.
    """
    return listing.list_jobs(visit.jobs, query, query.after, query.limit)


@get("/api/failures")
def list_failures(visit: Visit, query: JobFilter) -> list[r.FailureGroup]:
    """The newest failed jobs, grouped by task and error."""
    return listing.failure_groups(visit.jobs, query)


@get("/api/jobs/<job_id>")
def get_job(visit: Visit, job_id: str) -> r.JobDetail:
    """A job's status, result and history.

    Secrets are masked, except in the result for a caller with full access.
    """
    return job_detail(visit.jobs, job_id, exact_result=not visit.read_only)


@post("/api/jobs/<job_id>/cancel")
def cancel_job(visit: Visit, job_id: str) -> r.JobDetail:
    """Cancel a job, or ask it to stop if it is running."""
    actions.act_on_job(visit.jobs, "cancel", job_id)
    return get_job(visit, job_id)


@post("/api/jobs/<job_id>/retry")
def retry_job(visit: Visit, job_id: str) -> r.JobDetail:
    """Queue a failed or cancelled job again."""
    actions.act_on_job(visit.jobs, "retry", job_id)
    return get_job(visit, job_id)


@post("/api/jobs/<job_id>/delete")
def delete_job(visit: Visit, job_id: str) -> r.Outcome:
    """Delete a job that is not running."""
    actions.act_on_job(visit.jobs, "delete", job_id)
    return r.Outcome(1)


def _act(visit: Visit, action: actions.Action, body: Selection) -> r.Outcome:
    conditions = body.given()
    if (body.ids is None) == (not conditions):
        raise InvalidField("ids", "Give either ids, or a filter such as state or task.")
    if body.ids is not None:
        return actions.act_on_jobs(visit.jobs, action, body.ids)
    return actions.act_on_matching(visit.jobs, action, body, body.after, BULK_SECONDS)


@post("/api/bulk/cancel")
def cancel_jobs(visit: Visit, body: Selection) -> r.Outcome:
    """Cancel the unfinished jobs among those selected."""
    return _act(visit, "cancel", body)


@post("/api/bulk/retry")
def retry_jobs(visit: Visit, body: Selection) -> r.Outcome:
    """Retry the failed and cancelled jobs among those selected."""
    return _act(visit, "retry", body)


@post("/api/bulk/delete")
def delete_jobs(visit: Visit, body: Selection) -> r.Outcome:
    """Delete the selected jobs, except running ones."""
    return _act(visit, "delete", body)


@get("/api/queues")
def list_queues(visit: Visit) -> list[r.QueueFigures]:
    """Each queue's counts and wait."""
    return figures.queues(visit.jobs)


@post("/api/queues/<path:name>/pause")
def pause_queue(visit: Visit, name: str) -> Paused:
    """Start no more jobs from a queue."""
    with blaming("name"):
        visit.jobs.queues.pause(name)
    return Paused(name, True)


@post("/api/queues/<path:name>/resume")
def resume_queue(visit: Visit, name: str) -> Paused:
    """Release a paused queue."""
    with blaming("name"):
        visit.jobs.queues.resume(name)
    return Paused(name, False)


@get("/api/workers")
def list_workers(visit: Visit) -> list[r.WorkerFigures]:
    """The registered workers."""
    return figures.workers(visit.jobs)


@get("/api/schedules")
def list_schedules(visit: Visit, query: ScheduleQuery) -> r.SchedulePage:
    """A page of schedules, in order of name."""
    return schedules.list_schedules(visit.jobs, query.after, query.limit)


@get("/api/schedules/<path:name>")
def get_schedule(visit: Visit, name: str, query: RunsQuery) -> r.ScheduleView:
    """A schedule with its recent runs."""
    return schedules.get_schedule(visit.jobs, name, query.runs)


@post("/api/schedules/<path:name>/pause")
def pause_schedule(visit: Visit, name: str) -> r.ScheduleView:
    """Pause a schedule."""
    visit.jobs.schedules.pause(name)
    return schedules.get_schedule(visit.jobs, name)


@post("/api/schedules/<path:name>/resume")
def resume_schedule(visit: Visit, name: str) -> r.ScheduleView:
    """Resume a schedule, counting from now."""
    visit.jobs.schedules.resume(name)
    return schedules.get_schedule(visit.jobs, name)


@post("/api/schedules/<path:name>/edit")
def edit_schedule(visit: Visit, name: str, body: r.RuleText) -> r.ScheduleView:
    """Replace a schedule's rule. The edit outlasts deploys."""
    schedules.edit_schedule(visit.jobs, name, body)
    return schedules.get_schedule(visit.jobs, name)


@post("/api/schedules/<path:name>/reset")
def reset_schedule(visit: Visit, name: str) -> r.ScheduleView:
    """Undo any edit and any pause."""
    visit.jobs.schedules.reset(name)
    return schedules.get_schedule(visit.jobs, name)


@post("/api/schedules/<path:name>/run", status=202)
def run_schedule(visit: Visit, name: str) -> Started:
    """Run a schedule now.

    If runs may not overlap and one is unfinished, that one is returned.
    """
    job = visit.jobs.schedules.run_now(name)
    return Started(job.id, job.status().state, job.token)


@post("/api/schedules/<path:name>/remove")
def remove_schedule(visit: Visit, name: str) -> r.Outcome:
    """Remove a schedule that no running code declares."""
    visit.jobs.schedules.remove(name)
    return r.Outcome(1)


@get("/api/preview")
def preview_rule(visit: Visit, query: r.RuleText) -> r.Preview:
    """A rule in English, with its next five runs."""
    return schedules.preview_rule(visit.jobs, query)
