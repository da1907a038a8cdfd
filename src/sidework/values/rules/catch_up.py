"""The due times that have gathered since a schedule last fired."""

from collections.abc import Iterator
from datetime import datetime
from itertools import islice

from sidework.values.rules.rule import Rule
from sidework.values.rules.times import to_utc


def due_times(rule: Rule, first: datetime, until: datetime, limit: int) -> list[datetime]:
    """The newest `limit` due times of an anchored rule from `first` to `until` inclusive, oldest first.

    `first` is the stored next run, and counts as due. The work grows with `limit`, not with the time missed.
    """
    first, until = to_utc(first, "first"), to_utc(until, "until")
    if first > until:
        return []
    times = list(islice(_newest_first(rule, first, until), limit))
    if len(times) < limit:
        times.append(first)
    return times[::-1]


def _newest_first(rule: Rule, after: datetime, until: datetime) -> Iterator[datetime]:
    # Rules only look forward, so halve the span and take the later half first. Each call finds a due time
    # or ends its branch, which makes about two calls for each time, however unevenly they are spread.
    due = rule.next_after(after)
    if due is None or due > until:
        return
    middle = due + (until - due) // 2
    yield from _newest_first(rule, middle, until)
    yield from _newest_first(rule, due, middle)
    yield due
