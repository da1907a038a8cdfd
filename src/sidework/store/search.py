"""Lists of jobs, a page at a time.

Each state is read through its lanes, in order of `place`. A page first finds how far along the lanes it need look,
from the index alone, and then sorts that stretch. So no page costs more for the jobs that lie beyond it.
"""

import heapq
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from itertools import accumulate, islice
from typing import NamedTuple

from sidework.store.driver import Driver, Params, Row
from sidework.store.lanes import FIRST_PLACE, LAST_PLACE, Lane, list_lanes
from sidework.store.reads import status_columns, to_status
from sidework.values.codec import dump
from sidework.values.records import State, Status

SIFTED = 10_000  # jobs that one page looks through for a condition that the index cannot answer
SEARCHED_LENGTH = 2000  # of a job's arguments, and of its error
_SORTED_AT_ONCE = 1200  # sorting this many costs less than narrowing them down
_WILDCARD, _ESCAPED = re.compile("[!%_]"), r"!\g<0>"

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


@dataclass(frozen=True)
class _Span:
    """A range of places in the lanes of one state, read upwards (step 1) or downwards (step -1)."""

    state: State
    lanes: list[Lane]
    step: int
    low: int = FIRST_PLACE
    high: int = LAST_PLACE

    def starting(self, place: int) -> "_Span":
        return self._above(place) if self.step > 0 else self._below(place)

    def ending(self, place: int | None) -> "_Span":
        if place is None:
            return self
        return self._below(place) if self.step > 0 else self._above(place)

    def _above(self, place: int) -> "_Span":
        return replace(self, low=max(self.low, place))

    def _below(self, place: int) -> "_Span":
        return replace(self, high=min(self.high, place))


_LANES = "@rows(lanes: task text, queue text)"
_IN_LANE = "state = :state AND task = lanes.task AND queue = lanes.queue AND place BETWEEN :low AND :high"
_SOUND = f"""
SELECT task, queue, (SELECT place FROM sidework_jobs WHERE {_IN_LANE} ORDER BY place {{order}} LIMIT 1 OFFSET :skipped)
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
        spans = [_Span(state, found, 1 if forward else -1) for state, found in lanes.items()]
        stretches = {
            span.state: self._stretch(span, match, cursor[span.state], limit, SIFTED // len(spans)) for span in spans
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
        self, span: _Span, match: Match, after: Position | None, limit: int, budget: int
    ) -> tuple[list[Entry], Position | None]:
        """Up to `limit` + 1 jobs of one state, and the position to go on from, if there may be more."""
        since = FIRST_PLACE if match.since is None else match.since
        until = LAST_PLACE if match.until is None else match.until
        sieve = _CONTAINS if match.text else ""
        if span.state.finished:
            span = replace(span, low=since, high=until)
        elif (since, until) != (FIRST_PLACE, LAST_PLACE):
            sieve += _ENQUEUED
        place, seq = after or (-span.step * LAST_PLACE, 0)
        reach = self._reach(span.starting(place + span.step), max(limit, budget) if sieve else limit)

        pattern = f"%{_WILDCARD.sub(_ESCAPED, match.text or '')}%"
        params = {"place": place, "seq": seq, "limit": limit + 1, "since": since, "until": until, "pattern": pattern}
        rows = self._read(_STRETCH, span.starting(place).ending(reach), params, sieve)
        entries = [Entry(time, job_id, span.state, *rest) for time, job_id, *rest in rows]
        return entries, None if reach is None else (reach, span.step * LAST_PLACE)

    def _reach(self, span: _Span, wanted: int) -> int | None:
        """A place by which the lanes hold over `wanted` jobs between them, and not many more. None: their end.

        Every lane is sounded to a small depth. Those that may hold more before that place are sounded twice as deep.
        """
        lanes, reach, sounded = span.lanes, None, 0
        depth = wanted + 1 if wanted * len(lanes) <= _SORTED_AT_ONCE else wanted // len(lanes) + 1
        marks: list[tuple[int, int]] = []  # how far along, and how many jobs lie between it and its lane's last mark
        while lanes and sounded <= wanted:
            rows = self._read(_SOUND, replace(span, lanes=lanes), {"skipped": depth - 1})
            found = {(task, queue): place * span.step for task, queue, place in rows if place is not None}
            marks = sorted([*marks, *((along, depth - sounded) for along in found.values())])
            passed = accumulate(jobs for _, jobs in marks)
            reach = next((along for (along, _), total in zip(marks, passed, strict=True) if total > wanted), None)
            lanes = [lane for lane, along in found.items() if reach is None or along < reach]
            sounded, depth = depth, min(2 * depth, wanted + 1)
        return None if reach is None else reach * span.step

    def _read(self, sql: str, span: _Span, params: Params, sieve: str = "") -> list[Row]:
        order, beyond = ("ASC", ">") if span.step > 0 else ("DESC", "<")
        bounds = {"state": str(span.state), "lanes": dump(span.lanes), "low": span.low, "high": span.high}
        return self._driver.read(sql.format(order=order, beyond=beyond, sieve=sieve), {**bounds, **params})
