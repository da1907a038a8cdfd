"""A mail backend for MAILERS or EMAIL_BACKEND: what Django sends is queued instead."""

import logging
import re
from collections.abc import Sequence
from copy import copy
from email.message import Message
from typing import Any

from django import db
from django.conf import settings
from django.core.mail import EmailMessage
from django.core.mail.backends.base import BaseEmailBackend

from sidework.django import jobs
from sidework.django.config import Misconfigured
from sidework.mail.compose import Fields
from sidework.mail.courier import Courier
from sidework.mail.outbox import Outbox
from sidework.mail.tasks import ALERT_TASK, MAIL_TASK
from sidework.tasks.enqueuer import Using
from sidework.values.errors import DatabaseError, QueueFull, SideworkError

log = logging.getLogger("sidework")

_UNSET_SENDERS = ("webmaster@localhost", "root@localhost")  # Django's defaults, which give way to MAIL_FROM
_LONGEST_SUBJECT = 900
_ABOUT_A_MAIL = re.compile(rf"Job \w+ \(({re.escape(MAIL_TASK)}|{re.escape(ALERT_TASK)})\b")  # in the worker's log
_OPTIONS = ["account", *Using.__annotations__]
_SERVER = 'The server and its login go in SIDEWORK = {"SMTP": "smtp://user:password@host:587"}, or in SIDEWORK_SMTP.'


class EmailBackend(BaseEmailBackend):
    """Takes the options of `jobs.mail.using`, such as `account` and `delay`."""

    def __init__(self, fail_silently: bool = False, *, alias: str | None = None, **options: Any) -> None:
        super().__init__()
        self.fail_silently, self.alias = fail_silently, alias  # Django gives an alias to a backend in MAILERS
        self._options = {name: value for name, value in options.items() if value is not None and name[0] != "_"}

    def outbox(self) -> Outbox:
        """Raises if the settings leave it unable to send."""
        if unknown := self._options.keys() - _OPTIONS:
            raise Misconfigured(
                f"Sidework's mail backend has no option {min(unknown)!r}; it takes {', '.join(_OPTIONS)}. {_SERVER}"
            )
        if not jobs.settings.accounts:
            raise Misconfigured(f"Sidework's mail backend has no server. {_SERVER} console:// prints messages instead.")
        outbox = jobs.mail.using(**self._options)
        outbox.account  # noqa: B018 - refuses an unknown name
        return outbox

    def send_messages(self, email_messages: Sequence[EmailMessage]) -> int:
        queued = 0
        for message in email_messages:
            try:
                if _is_error_report(message):
                    queued += self._report(message)
                elif message.recipients():
                    ready, envelope = self._prepare(message)
                    self.outbox().send(ready, **envelope)
                    queued += 1
            except (SideworkError, db.Error, ValueError):  # the last is Django's, for a line break in a header
                if not self.fail_silently:
                    raise
                log.warning("A mail could not be queued", exc_info=True)
        return queued

    def _report(self, message: EmailMessage) -> bool:
        """Django's log handler puts a whole record in the subject, and may be telling of the database's failure."""
        if _ABOUT_A_MAIL.search(subject := str(message.subject)):
            return False  # this one would fail too, and be reported in its turn, for ever
        message = copy(message)
        message.subject = "".join(each if each.isprintable() else " " for each in subject[:_LONGEST_SUBJECT])
        outbox, (ready, envelope) = self.outbox(), self._prepare(message)
        try:
            outbox.send(ready, **envelope)
        except (DatabaseError, QueueFull, db.Error):
            recipients = Courier(outbox.account).try_once(outbox.compose(ready, **envelope))
            if not any(recipient.state == "sent" for recipient in recipients):
                raise
        return True

    def _prepare(self, message: EmailMessage) -> tuple[Message, Fields]:
        ready = message.message()
        if "date" not in map(str.lower, message.extra_headers):
            del ready["Date"]  # Django's is that of queueing
        sender: str | None = str(message.from_email)
        if sender in _UNSET_SENDERS and (self.outbox().account.sender or jobs.settings.mail_from):
            sender = None
            if ready["From"] in _UNSET_SENDERS:
                del ready["From"]
        # Its headers may name other people than its envelope does, and never name those in Bcc.
        return ready, {"envelope_from": sender, "envelope_to": [str(each) for each in message.recipients()]}


def _is_error_report(message: EmailMessage) -> bool:
    """Whether it is addressed as `mail_admins` does it. Before Django 6, ADMINS holds (name, address) pairs."""
    admins = [each[1] if isinstance(each, (list, tuple)) else each for each in settings.ADMINS]
    return bool(admins) and (message.from_email, message.recipients()) == (settings.SERVER_EMAIL, admins)
