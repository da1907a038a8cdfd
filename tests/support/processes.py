"""Child processes that cannot outlive their test."""

import os
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

from support.programs import require
from support.waiting import PATIENCE, wait_for

TESTS = Path(__file__).parent.parent


class Process:
    """A command in a process group of its own, with its output in a file."""

    def __init__(self, command, log, *, cwd, env=None):
        self.command = list(map(str, command))
        self._log = log
        environment = {**os.environ, "PYTHONPATH": str(TESTS), "PYTHONUNBUFFERED": "1", **(env or {})}
        with log.open("wb") as output:
            self._child = subprocess.Popen(
                self.command,
                cwd=cwd,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        self.pid = self._child.pid

    @property
    def output(self):
        return self._log.read_text(encoding="utf-8", errors="replace")

    @property
    def alive(self):
        return self._child.poll() is None

    def wait_for_output(self, text, timeout=PATIENCE):
        __tracebackhide__ = True
        wait_for(lambda: text in self.output, timeout, what=f"the output {text!r}")

    def wait(self, timeout=PATIENCE):
        """Return the exit code."""
        return self._child.wait(timeout)

    def signal(self, number):
        """Signal this process alone, not its children."""
        self._child.send_signal(number)

    def terminate(self, timeout=PATIENCE):
        """Send SIGTERM and return the exit code."""
        self._child.terminate()
        return self.wait(timeout)

    def kill(self):
        """SIGKILL the process and all its children."""
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)
        self._child.wait()


def is_running(pid):
    """Whether the process exists and is more than an exit code waiting to be collected."""
    state = subprocess.run([require("ps"), "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout
    return state.strip()[:1] not in ("", "Z")
