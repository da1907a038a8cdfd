"""The process in which isolated jobs run. sidework.worker.isolation is the other end."""

import contextlib
import importlib
import logging
import signal
import sys
import threading
import traceback
from contextvars import Context
from multiprocessing.connection import Connection
from queue import SimpleQueue
from typing import Any

import msgspec

from sidework import system
from sidework.store.claims import BEGUN, Claimed
from sidework.tasks.attempt import Attempt
from sidework.tasks.host import Host, every_host
from sidework.tasks.task import AnyTask
from sidework.values.text import diagnostic
from sidework.worker import runner
from sidework.worker.logs import capture_logs
from sidework.worker.settler import storable_progress

_REPORT_EVERY = 0.05
_GROWTH_LIMIT = 256 * 1024 * 1024  # of peak memory since the first job, after which the process is replaced


class _Child:
    def __init__(self) -> None:
        inherited = system.inherited_channel()
        inherited.setblocking(True)
        self._channel = Connection(inherited.detach())
        self._sending = threading.Lock()
        self._orders: SimpleQueue[tuple[str, list[Any]]] = SimpleQueue()
        self._tasks: dict[str, AnyTask] = {}
        self._attempt: Attempt | None = None
        self._sent: tuple[object, object] = None, None
        self._setups: list[str] = []
        self._url = ""
        self._memory_at_start = 0

    def serve(self) -> None:
        threading.Thread(target=self._listen, daemon=True).start()
        while True:
            order, details = self._orders.get()
            self._send("answer", *(self._load(*details) if order == "load" else self._run()))

    def _listen(self) -> None:
        with contextlib.suppress(EOFError, OSError):
            while True:
                if self._channel.poll(_REPORT_EVERY if self._attempt else None):
                    self._receive(*msgspec.json.decode(self._channel.recv_bytes()))
                else:
                    self._send("report")
        system.kill_own_family()  # the worker is gone

    def _receive(self, order: str, *details: Any) -> None:
        if order == "hello":
            self._url, self._setups, level = details
            logging.getLogger().setLevel(level)
        elif order == "stop":
            if attempt := self._attempt:
                attempt.ask_to_stop(details[0])
        else:
            if order == "run":  # made here, so that a stop right behind it finds it
                name, claimed, claim = details
                task = self._tasks[name]
                self._attempt = Attempt(task, task.host.store, Claimed(*claimed), claim, BEGUN)
                self._attempt.prepared = True
            self._orders.put((order, list(details)))

    def _send(self, kind: str, *answer: Any) -> None:
        with self._sending:
            attempt = self._attempt
            news = (attempt.reported, attempt.log_text) if attempt else (None, None)
            if answer or news != self._sent:
                progress, text = news[0] and storable_progress(news[0]), news[1]
                self._channel.send_bytes(msgspec.json.encode([kind, progress, text, *answer]))
            self._sent = news
            if answer:
                self._attempt, self._sent = None, (None, None)

    def _load(self, module: str, name: str) -> list[Any]:
        try:
            while self._setups:
                setup, _, function = self._setups.pop(0).partition(":")
                loaded = importlib.import_module(setup)
                if function:
                    getattr(loaded, function)()
            if not self._find(name):
                importlib.import_module(module)
        except BaseException as error:
            return [diagnostic("".join(traceback.format_exception_only(error)).strip(), runner.MAX_ERROR)]
        if not (host := self._find(name)):
            return [f"importing {module} does not register the task {name}"]
        if host.location.url != self._url:
            host.configure(url=self._url)
        self._tasks[name] = host.tasks[name]
        self._memory_at_start = system.peak_memory()
        return [None]

    def _find(self, name: str) -> Host | None:
        hosts = [host for host in every_host if name in host.tasks]
        return max(hosts, key=lambda host: host.location.url == self._url, default=None)

    def _run(self) -> list[Any]:
        attempt = self._attempt
        assert attempt
        Context().run(runner.run, attempt)
        for stream in (sys.stdout, sys.stderr):  # this process ends by being killed
            with contextlib.suppress(Exception):
                stream.flush()
        return [attempt.result, attempt.failure, system.peak_memory() - self._memory_at_start > _GROWTH_LIMIT]


def main() -> None:
    child = _Child()
    system.die_with_parent()
    for number in (
        signal.SIGTERM,
        signal.SIGINT,
    ):  # sent to a whole service; the worker decides for its children
        signal.signal(number, lambda *_: None)
    Host.in_isolated_child = True
    capture_logs()
    child.serve()
