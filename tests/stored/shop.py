"""The application that wrote the stored databases, and opens them again."""

import logging
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from types import SimpleNamespace
from uuid import UUID
from zoneinfo import ZoneInfo

from sidework import Cron, Sidework, current_job

FAR = datetime(2200, 1, 1, tzinfo=UTC)
LARGE = "ß" * 33_000  # stored beside its job
EXACT = {
    "pair": (1, 2**70),
    "when": datetime(2027, 10, 31, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin")),
    "odd": {b"\0": float("inf"), 7: {UUID(int=7)}},
}


@dataclass
class Order:
    number: int
    total: Decimal


def make_shop(url, *, midway):
    """`midway()` is called between a job's two steps."""
    jobs = Sidework(url, keep="36500d", smtp="console://", mail_from="shop@example.com", admins=["ops@example.com"])
    calls = []

    @jobs.task(name="echo")
    def echo(value):
        return value

    @jobs.task(name="double")
    def double(order: Order) -> Order:
        return Order(order.number, 2 * order.total)

    @jobs.task(name="refuse", retries=1, backoff=0)
    def refuse():
        raise LookupError("no such customer")

    @jobs.task(name="sync", concurrency=1, rate="10/h", key=lambda tenant: tenant)
    def sync(tenant: str) -> str:
        return tenant

    @jobs.task(name="gather")
    def gather():
        return [parent.result() for parent in current_job().after]

    def step(name: str) -> str:
        calls.append(name)
        return name

    @jobs.task(name="export")
    def export():
        job = current_job()
        first = job.step("first", step, "first")
        job.checkpoint = (job.checkpoint or 0) + 1
        logging.getLogger("shop").warning("Half way")
        job.progress(1, 2, "Exporting")
        midway()
        return first, job.step("second", step, "second"), job.checkpoint

    jobs.schedule(Cron("30 2 * * *", tz="Europe/Berlin", start=FAR), name="nightly", args=("tick",))(echo)
    return SimpleNamespace(**locals())
