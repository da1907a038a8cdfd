"""Where a task's function lives, and whether another process could find it there."""

import inspect
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

_MAIN = ("__main__", "__mp_main__")
_LOADED_BY_PATH = ("uwsgi_file_", "_mod_wsgi_")
_MAIN_GUARD = re.compile(r"""^if\s+__name__\s*==\s*["']__main__["']""", re.MULTILINE)


def importable_name(module: str) -> str:
    """A script is `__main__` to itself, but has its file's name for a worker that imports it."""
    if module not in _MAIN and not module.startswith(_LOADED_BY_PATH):
        return module
    script = sys.modules.get(module)
    if module in _MAIN and (spec := getattr(script, "__spec__", None)):
        return str(spec.name)
    file = getattr(script, "__file__", "<none>")
    return module if file.startswith("<") else Path(file).stem


def why_not_importable(function: Callable[..., Any]) -> str | None:
    if "<locals>" in function.__qualname__:
        return "it is defined inside a function. Move it to the top level of a module"
    module = sys.modules.get(function.__module__)
    if not getattr(module, "__file__", None) or importable_name(function.__module__) in _MAIN:
        return "its module has no file. Move it to one that can be imported"
    if module and function.__module__ in _MAIN and not _MAIN_GUARD.search(inspect.getsource(module)):
        return "importing its script would run the script again. Guard that with `if __name__ == '__main__':`"
    return None
