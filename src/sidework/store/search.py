"""Lists of jobs."""

from collections.abc import Collection

from sidework.store.driver import Driver
from sidework.store.lanes import list_lanes
from sidework.store.reads import status_columns, to_status
from sidework.values.codec import dump
from sidework.values.records import State, Status

_PAGE = f"""
SELECT {status_columns("jobs")} FROM sidework_jobs AS jobs WHERE jobs.@row @among(
    SELECT picked.@row FROM @rows(lanes: task text, queue text)
    @picked(WHERE state = :state AND task = lanes.task AND queue = lanes.queue ORDER BY place DESC LIMIT :limit)
    ORDER BY picked.place DESC LIMIT :limit)"""


class Search:
    def __init__(self, driver: Driver) -> None:
        self._driver = driver

    def find(self, state: State | None, tasks: Collection[str] | None, queue: str | None, limit: int) -> list[Status]:
        """Matching jobs, newest first: by finishing time once they have one, else by time of enqueueing."""
        found: list[Status] = []
        for each in [state] if state else State:
            lanes = [
                lane
                for lane in list_lanes(self._driver, each)
                if (tasks is None or lane[0] in tasks) and queue in (None, lane[1])
            ]
            if lanes:
                rows = self._driver.read(_PAGE, {"state": str(each), "lanes": dump(lanes), "limit": limit})
                found += map(to_status, rows)
        unique = {status.id: status for status in found}.values()  # a job may move between two reads
        return sorted(unique, key=lambda job: (job.finished_at or job.enqueued_at, job.id), reverse=True)[:limit]
