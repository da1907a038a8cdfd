"""EMAIL_BACKEND = "sidework.django.mail.EmailBackend": what Django sends is queued instead."""

import logging
from collections.abc import Sequence
from typing import Any

from django.core.mail import EmailMessage
from django.core.mail.backends.base import BaseEmailBackend

from sidework.django import jobs
from sidework.values.errors import SideworkError

log = logging.getLogger("sidework")

_UNSET_SENDERS = ("webmaster@localhost", "root@localhost")  # Django's defaults, which give way to MAIL_FROM


class EmailBackend(BaseEmailBackend):
    """Takes the options of `jobs.mail.using`, as in `get_connection(account="news", delay="1h")`."""

    def __init__(self, fail_silently: bool = False, *, alias: str | None = None, **options: Any) -> None:
        super().__init__()
        self.fail_silently, self.alias = fail_silently, alias  # Django gives an alias to a backend in MAILERS
        self._options = {name: value for name, value in options.items() if value is not None and name[0] != "_"}

    def send_messages(self, email_messages: Sequence[EmailMessage]) -> int:
        queued = 0
        for message in email_messages:
            if message.recipients():
                try:
                    self._queue(message)
                    queued += 1
                except (SideworkError, ValueError):  # Django refuses a line break in a header with a ValueError
                    if not self.fail_silently:
                        raise
                    log.warning("A mail could not be queued", exc_info=True)
        return queued

    def _queue(self, message: EmailMessage) -> None:
        outbox, ready = jobs.mail.using(**self._options), message.message()
        sender: str | None = str(message.from_email)
        if sender in _UNSET_SENDERS and (outbox.account.sender or jobs.settings.mail_from):
            sender = None
            if ready["From"] in _UNSET_SENDERS:
                del ready["From"]
        # Its headers may name other people than its envelope does, and never name those in Bcc.
        outbox.send(ready, envelope_from=sender, envelope_to=[str(each) for each in message.recipients()])
