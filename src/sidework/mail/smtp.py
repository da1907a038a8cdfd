"""One connection to a mail server, and the meaning of its replies (RFC 5321)."""

import base64
import contextlib
import re
import smtplib
import socket
import ssl
from typing import NamedTuple

from sidework.mail.headers import without_utf8
from sidework.values.accounts import Account
from sidework.values.errors import SideworkError
from sidework.values.text import diagnostic

_BLOCK = 64 * 1024  # the timeout holds for each block, so a large message survives a slow line
_MAX_COMMAND = 510  # a longer login must follow on a line of its own (RFC 4954)
_CLOSING = 421
_LOGIN_WANTED = (530, 534, 535, 538)


class Unavailable(SideworkError):
    """The server cannot take mail now. No recipient is at fault, and nothing was delivered."""


class Interrupted(Unavailable):
    """The same, after the server had begun to take this message. It may still take others."""


class Reply(NamedTuple):
    code: int  # 0: none came
    text: str

    @property
    def accepted(self) -> bool:
        return 200 <= self.code < 300

    @property
    def final(self) -> bool:
        return 500 <= self.code < 600

    def __str__(self) -> str:
        return f"{self.code} {self.text}" if self.code else self.text


def _base64(text: str) -> str:
    return base64.b64encode(text.encode()).decode()


class Connection:
    def __init__(self, account: Account) -> None:
        """Connect, secure the line and log in. Raises Unavailable."""
        self._account = account
        self._smtp: smtplib.SMTP | None = None
        try:
            self._open()
        except (OSError, UnicodeError, Unavailable) as error:  # the errors of smtplib and ssl are OSErrors too
            self.drop()
            trouble = self._explain(error)
        else:
            return
        raise Unavailable(f"{account}: {trouble}")  # not chained, since smtplib's frames hold the password

    @property
    def is_open(self) -> bool:
        return bool(self._smtp and self._smtp.sock)

    def _open(self) -> None:
        account = self._account
        if account.scheme == "smtps":
            self._smtp = smtplib.SMTP_SSL(account.host, account.port, timeout=account.timeout, context=self._tls())
        else:
            self._smtp = smtplib.SMTP(account.host, account.port, timeout=account.timeout)
        smtp = self._smtp
        assert smtp.sock
        smtp.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        smtp.ehlo_or_helo_if_needed()
        if account.scheme == "smtp" and account.starttls and smtp.has_extn("starttls"):
            smtp.starttls(context=self._tls())
            smtp.ehlo_or_helo_if_needed()
        if account.user:
            self._log_in(smtp)
        smtp.command_encoding = "utf-8"

    def _tls(self) -> ssl.SSLContext:
        try:
            return ssl.create_default_context(cafile=self._account.ca)  # smtplib's own verifies nothing
        except OSError as error:
            raise Unavailable(f"cannot read the certificates that ca= names: {error}") from None

    def _log_in(self, smtp: smtplib.SMTP) -> None:
        if not isinstance(smtp.sock, ssl.SSLSocket):
            raise Unavailable("the server offers no STARTTLS, and a password is never sent without TLS")
        user, password = self._account.user, self._account.password
        if (user + password).isascii():
            smtp.login(user, password, initial_response_ok=len(f"AUTH PLAIN {self._plain_login()}") <= _MAX_COMMAND)
            return
        # UTF-8 by RFC 4616, which smtplib lacks.
        if "PLAIN" in smtp.esmtp_features.get("auth", "").upper().split():
            lines = ["AUTH PLAIN", self._plain_login()]
        else:
            lines = ["AUTH LOGIN", _base64(user), _base64(password)]
        for line in lines:
            code, text = smtp.docmd(line)
            if code != 334:
                break
        if code != 235:
            raise smtplib.SMTPAuthenticationError(code, text)

    def _plain_login(self) -> str:
        return _base64(f"\0{self._account.user}\0{self._account.password}")

    def _explain(self, error: Exception) -> str:
        if isinstance(error, smtplib.SMTPResponseException):
            what = "refused the login" if isinstance(error, smtplib.SMTPAuthenticationError) else "said"
            return f"the server {what}: {self._reply(error.smtp_code, error.smtp_error)}"
        if isinstance(error, ssl.SSLCertVerificationError):
            return f"its certificate is not trusted ({error.verify_message}). For a private one, add ?ca=FILE"
        return str(error) or type(error).__name__

    def _reply(self, code: int, data: bytes | str) -> Reply:
        text = " ".join((data if isinstance(data, str) else data.decode(errors="replace")).split())
        if (password := self._account.password) and code != 250:  # a server may repeat what it was sent
            for secret in (self._plain_login(), _base64(password), password):
                text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "********", text)
        return Reply(code, diagnostic(text[:500], 500))

    def _ask(self, command: str) -> Reply:
        assert self._smtp
        reply = self._reply(*self._smtp.docmd(command))
        if reply.code == _CLOSING or reply.code in _LOGIN_WANTED or not 200 <= reply.code < 600:
            raise Unavailable(f"the server said: {reply}")
        return reply

    def send(self, sender: str, recipients: list[str], content: str) -> dict[str, Reply]:
        """One transaction. Returns the replies to at least one recipient; those left out need another."""
        assert self._smtp
        replies: dict[str, Reply] = {}
        trouble = Unavailable
        try:
            if not self._smtp.has_extn("smtputf8"):
                needy = [each for each in recipients if not (each + sender).isascii()]
                if needy:
                    return dict.fromkeys(needy, Reply(553, "The server lacks SMTPUTF8, which an address needs"))
                content = content if content.isascii() else without_utf8(content)
            data = content.encode()
            opening = self._ask(f"MAIL FROM:<{sender}>{self._parameters(data, sender + ''.join(recipients))}")
            if opening.final:
                return dict.fromkeys(recipients, opening)
            trouble = Interrupted
            if not opening.accepted:
                raise Unavailable(f"the server said: {opening}")
            replies = self._name(recipients)
            if accepted := [address for address, reply in replies.items() if reply.accepted]:
                replies |= dict.fromkeys(accepted, self._transfer(data))
        except (OSError, Unavailable) as error:
            self.drop()
            raise trouble(f"{self._account}: {self._explain(error)}") from None
        if not any(reply.accepted for reply in replies.values()):
            self._reset()
        return replies

    def _parameters(self, data: bytes, addresses: str) -> str:
        assert self._smtp
        size = f" SIZE={len(data)}" if self._smtp.has_extn("size") else ""
        return size if data.isascii() and addresses.isascii() else f"{size} SMTPUTF8 BODY=8BITMIME"

    def _name(self, recipients: list[str]) -> dict[str, Reply]:
        replies, any_accepted = {}, False
        for address in recipients:
            reply = self._ask(f"RCPT TO:<{address}>")
            # "Too many recipients" is 452, or 552 from old servers (section 4.5.3.1.10).
            is_full = reply.code == 452 or (reply.code == 552 and re.search(r"(?i)5\.5\.3|too many", reply.text))
            if is_full and any_accepted:
                break
            replies[address], any_accepted = reply, any_accepted or reply.accepted
        return replies

    def _transfer(self, data: bytes) -> Reply:
        smtp = self._smtp
        assert smtp and smtp.sock
        if (reply := self._ask("DATA")).code != 354:
            if reply.code < 400:
                raise Unavailable(f"the server said: {reply}")
            return reply
        data = data.replace(b"\r\n.", b"\r\n..") + (b".\r\n" if data.endswith(b"\r\n") else b"\r\n.\r\n")
        trouble = "The server broke off before the end of the message"
        try:
            for start in range(0, len(data), _BLOCK):
                smtp.send(data[start : start + _BLOCK])
            trouble = "The server took the message without confirming it"
            # Giving up now may mean a second copy, so this answer gets longer (section 4.5.3.2.6).
            smtp.sock.settimeout(2 * self._account.timeout)
            reply = self._reply(*smtp.getreply())
            smtp.sock.settimeout(self._account.timeout)
        except OSError as error:  # this counts as a try, so that the copies are few
            self.drop()
            return Reply(0, f"{trouble}: {self._explain(error)}")
        if reply.code == _CLOSING:
            raise Unavailable(f"the server said: {reply}")
        return reply

    def _reset(self) -> None:
        with contextlib.suppress(OSError, Unavailable):
            if self.is_open and self._ask("RSET").accepted:
                return
        self.drop()

    def close(self) -> None:
        with contextlib.suppress(OSError):
            if self._smtp and self._smtp.sock:
                self._smtp.sock.settimeout(1)
                self._smtp.quit()
        self.drop()

    def drop(self) -> None:
        if self._smtp:
            self._smtp.close()
