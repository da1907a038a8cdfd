"""Keeping what a job writes with `logging`.

This hooks the making of records rather than adding a handler: a handler on the root logger would turn
`logging.basicConfig` into a no-op, and silence Python's default output.
"""

import contextlib
import copy
import logging
from functools import cache
from typing import Any

from sidework.tasks.attempt import Attempt
from sidework.tasks.current import running
from sidework.values.text import diagnostic

MAX_LOG = 64_000  # characters for each attempt: the start, and the newest
_CUT = "\n[earlier lines cut]\n"
_FORMATTER = logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s")


@cache
def capture_logs() -> None:
    make_record = logging.getLogRecordFactory()

    def make_and_keep(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record = make_record(*args, **kwargs)
        job = running.get()
        record.sidework_job, record.sidework_task = (job.id, job.task) if job else (None, None)
        if isinstance(job, Attempt):
            with contextlib.suppress(Exception):  # a bad format is for the real handlers to report
                # A copy, since formatting adds attributes that other formatters would reuse.
                _append(job, _FORMATTER.format(copy.copy(record)))
        return record

    logging.setLogRecordFactory(make_and_keep)


def _append(attempt: Attempt, line: str) -> None:
    text = f"{attempt.log_text or ''}{diagnostic(line, MAX_LOG // 4)}\n"
    if len(text) > MAX_LOG:
        text = text[: MAX_LOG // 4] + _CUT + text[-MAX_LOG // 2 :]
    attempt.log_text = text
