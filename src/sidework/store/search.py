"""Lists of jobs, a page at a time.

Each state is read through its lanes, in order of `place`. A page first finds how far along the lanes it need look,
from the index alone, and then sorts that stretch. So no page costs more for the jobs that lie beyond it.
"""

import heapq
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from sidework.store.driver import Driver
from sidework.store.lanes import FIRST_PLACE, LAST_PLACE, Lane, list_lanes
from sidework.store.reads import status_columns, to_status
from sidework.values.codec import dump
from sidework.values.records import State, Status

SIFTED = 10_000  # jobs that one page looks through for a condition that the index cannot answer
SEARCHED_LENGTH = 2000  # of a job's arguments, and of its error

Position = tuple[int, int]  # place and seq of the last job passed
Cursor = Mapping[State, Position | None]  # the states that are not yet read to their end


@dataclass(frozen=True)
class Match:
    tasks: Collection[str] | None = None
    queue: str | None = None
    since: int | None = None  # these two bound the time of finishing, or else of enqueueing
    until: int | None = None
    text: str | None = None


class Entry(NamedTuple):
    time: int
    id: str
    state: State
    place: int
    seq: int
    task: str
    error: str | None  # its beginning


class Extras(NamedTuple):
    args: str | None  # None: large
    worker: int | None
    limit_key: str | None
    unique_key: str | None


_LANES = "@rows(lanes: task text, queue text)"
_IN_LANE = "state = :state AND task = lanes.task AND queue = lanes.queue AND place BETWEEN :low AND :high"
_REACH = f"""
SELECT (SELECT place FROM sidework_jobs WHERE {_IN_LANE} ORDER BY place {{order}} LIMIT 1 OFFSET :depth)
FROM {_LANES}"""
_STRETCH = f"""
SELECT coalesce(picked.finished_at, picked.enqueued_at), picked.id, picked.place, picked.seq, picked.task,
       substr(picked.error, 1, 300)
FROM {_LANES} @picked(WHERE {_IN_LANE} AND (place <> :place OR seq + 0 {{beyond}} :seq) {{sieve}}
                      ORDER BY place LIMIT {LAST_PLACE})
ORDER BY picked.place {{order}}, picked.seq {{order}} LIMIT :limit"""
_ENQUEUED = " AND enqueued_at BETWEEN :since AND :until"
_CONTAINS = f"""AND lower(task || ' ' || substr(coalesce(args, ''), 1, {SEARCHED_LENGTH}) || ' '
    || substr(coalesce(error, ''), 1, {SEARCHED_LENGTH})) LIKE lower(:pattern) ESCAPE '!'"""
_ROWS = f"""
SELECT args, worker, limit_key, unique_key, {status_columns("jobs")}
FROM @values(ids) CROSS JOIN sidework_jobs AS jobs WHERE jobs.id @equals(ids.value)"""


class Search:
    def __init__(self, driver: Driver) -> None:
        self._driver = driver

    def find(self, state: State | None, tasks: Collection[str] | None, queue: str | None, limit: int) -> list[Status]:
        """Matching jobs, newest first: by finishing time once they have one, else by time of enqueueing."""
        entries, _ = self.page(Match(tasks, queue), dict.fromkeys([state] if state else State), limit)
        return [status for status, _ in self.rows([entry.id for entry in sorted(entries, reverse=True)])]

    def rows(self, job_ids: list[str]) -> list[tuple[Status, Extras]]:
        """Those of these jobs that exist, each once, in this order."""
        found = {row[4]: row for row in self._driver.read(_ROWS, {"ids": dump(job_ids)})}
        return [(to_status(row[4:]), Extras(*row[:4])) for each in job_ids if (row := found.pop(each, None))]

    def page(self, match: Match, cursor: Cursor, limit: int, *, forward: bool = False) -> tuple[list[Entry], Cursor]:
        """The next jobs, newest first or else `forward` in line, and the cursor after them: empty at the end.

        A page that had to sift may be short although the cursor goes on.
        """
        lanes = {state: found for state in cursor if (found := self.lanes(state, match))}
        stretches = {
            state: self._stretch(state, lanes[state], match, cursor[state], limit, SIFTED // len(lanes), forward)
            for state in lanes
        }
        merged = heapq.merge(*(entries for entries, _ in stretches.values()), reverse=True)
        page = list(islice(merged, limit))
        last = {entry.state: entry for entry in page}
        following: dict[State, Position | None] = {}
        for state, (entries, end) in stretches.items():
            if entries and last.get(state) != entries[-1]:
                following[state] = (last[state].place, last[state].seq) if state in last else cursor[state]
            elif end:
                following[state] = end
        return page, following

    def lanes(self, state: State, match: Match) -> list[Lane]:
        return [
            (task, queue)
            for task, queue in list_lanes(self._driver, state)
            if (match.tasks is None or task in match.tasks) and match.queue in (None, queue)
        ]

    def _stretch(
        self,
        state: State,
        lanes: list[Lane],
        match: Match,
        after: Position | None,
        limit: int,
        budget: int,
        forward: bool,
    ) -> tuple[list[Entry], Position | None]:
        """Up to `limit` + 1 jobs of one state, and the position to go on from, if there may be more."""
        since = FIRST_PLACE if match.since is None else match.since
        until = LAST_PLACE if match.until is None else match.until
        low, high = (since, until) if state.finished else (FIRST_PLACE, LAST_PLACE)
        sieve = _CONTAINS if match.text else ""
        if not state.finished and (since, until) != (FIRST_PLACE, LAST_PLACE):
            sieve += _ENQUEUED
        order, beyond, step = ("ASC", ">", 1) if forward else ("DESC", "<", -1)
        place, seq = after or (-step * LAST_PLACE, 0)

        def bounds(near: int, far: int | None) -> dict[str, object]:
            first, last = (near, far) if forward else (far, near)
            return {
                "state": str(state),
                "low": low if first is None else max(low, first),
                "high": high if last is None else min(high, last),
            }

        def reaches(depth: int) -> list[int]:
            params = {**bounds(place + step, None), "lanes": dump(lanes), "depth": depth}
            return [each for (each,) in self._driver.read(_REACH.format(order=order), params) if each is not None]

        found = reaches(max(limit, budget // len(lanes)) if sieve else limit)
        if sieve and 0 < len(found) < len(lanes):  # the short lanes leave their share to the long ones
            found = reaches(max(limit, budget // len(found)))
        reach = (min if forward else max)(found, default=None)

        params = {**bounds(place, reach), "lanes": dump(lanes), "place": place, "seq": seq, "limit": limit + 1}
        params.update(since=since, until=until, pattern=f"%{re.sub('[!%_]', _escaped, match.text or '')}%")
        rows = self._driver.read(_STRETCH.format(order=order, beyond=beyond, sieve=sieve), params)
        entries = [Entry(time, job_id, state, *rest) for time, job_id, *rest in rows]
        return entries, None if reach is None else (reach, step * LAST_PLACE)


def _escaped(wildcard: re.Match[str]) -> str:
    return f"!{wildcard[0]}"
