"""`jobs.queues`: holding back and releasing whole queues."""

from sidework.tasks.host import Host
from sidework.values.text import checked_name


class Queues:
    def __init__(self, host: Host) -> None:
        self._host = host

    def pause(self, name: str) -> None:
        """No worker starts a job from this queue until it is resumed. Running jobs go on, and so does enqueueing."""
        self._host.store.commands.pause_queue(checked_name(name, "queue"))

    def resume(self, name: str) -> None:
        self._host.store.commands.resume_queue(checked_name(name, "queue"))

    def paused(self) -> list[str]:
        return self._host.store.commands.paused_queues()
