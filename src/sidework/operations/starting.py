"""Starting a task by its name, with arguments in JSON."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, Unpack

import msgspec

from sidework.app import Sidework
from sidework.operations.crew import Crew
from sidework.operations.fields import InvalidField
from sidework.tasks.enqueuer import Using
from sidework.tasks.job import Job
from sidework.values.codec import MARK, dump
from sidework.values.errors import InvalidArguments, NotFound
from sidework.values.signature import Signature

MAX_NESTING = 100

_NAMED_ARGUMENT = re.compile(r"[Aa]rgument:? '([^']+)'")


def start_task(
    jobs: Sidework,
    name: str,
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    allow_unknown: bool = False,
    **options: Unpack[Using],
) -> Job[Any]:
    """Each argument is JSON data or msgspec.Raw, and is converted by the task's annotation.

    Without the task's code here, a registered worker must know it, and that worker does the converting.
    """
    task = jobs.tasks.get(name)
    profile = {} if task else Crew(jobs).profile(name)
    if profile is None and not allow_unknown:
        raise NotFound(f"No task is named {name!r:.80}, here or in any running worker.")
    for option in ("queue", "priority"):
        if profile and options.get(option) is None:
            options[option] = profile.get(option)
    if numeral := next((key for key in kwargs or () if key.isdigit()), None):
        raise InvalidField("kwargs", f"kwargs takes parameters' names, not {numeral!r:.80}.")
    enqueuer = jobs.named(name, **options)
    signature = task.signature if task else Signature(None, name)
    text = dump({**{str(index): value for index, value in enumerate(args)}, **(kwargs or {})})
    try:
        _check_nesting(msgspec.json.decode(text))
        # The space keeps a caller's data from being read as the codec's own notation.
        values, keywords = signature.decode(text.replace(MARK, "{ " + MARK[1:]))
        return enqueuer.enqueue(*values, **keywords)
    except (InvalidArguments, msgspec.DecodeError, UnicodeError) as error:
        named = _NAMED_ARGUMENT.search(str(error))
        raise InvalidField(named[1] if named else "args", str(error)) from None


def _check_nesting(arguments: dict[str, Any]) -> None:
    level: list[Any] = [arguments]
    for _ in range(MAX_NESTING + 1):
        inner = (item for each in level for item in (each.values() if isinstance(each, dict) else each))
        level = [item for item in inner if isinstance(item, (dict, list))]
    if level:
        raise InvalidField("args", f"The arguments are nested more than {MAX_NESTING} deep.")
