"""Header lines.

They are written with `email.header`, which takes its text literally. `EmailMessage` decodes whatever looks like an
encoded word, and in some versions of Python that lets a subject add headers of its own.
"""

import re
from email.errors import HeaderParseError
from email.header import Header, decode_header, make_header
from email.utils import formataddr

from sidework.values.addresses import Mailbox, one_line
from sidework.values.errors import InvalidValue, TooLarge

CRLF = "\r\n"
MAX_LINE = 998  # RFC 5321, without the CRLF
MAX_HEADER = 10_000
_LONGEST_WORD = 900


def decoded(text: str) -> str:
    """Text with its encoded words, if they are sound, made readable."""
    try:
        return str(make_header(decode_header(text))) if text.isascii() and "=?" in text else text
    except (HeaderParseError, LookupError, UnicodeError):
        return text


def text_header(name: str, text: object, *, field: str) -> str:
    if not isinstance(name, str) or not re.fullmatch(r"[!-9;-~]{1,76}", name):
        raise InvalidValue(f"{name!r:.80} cannot be a header's name: it takes no spaces, colons or line breaks.")
    value = one_line(text, field).strip()
    if len(value) > MAX_HEADER:
        raise TooLarge(f"{field} is {len(value):,} characters long; the limit is {MAX_HEADER:,}.")
    plain = value.isascii() and "=?" not in value and not re.search(rf"\S{{{_LONGEST_WORD}}}|\s{{20}}", value)
    if plain:  # folded only at spaces, since programs read such headers as List-Unsubscribe
        lines = re.findall(r".{1,60}(?<!\s)(?=\s|$)|\s*\S+", value)
        return f"{name}: {CRLF.join(lines)}"
    return f"{name}: {Header(value, 'utf-8', header_name=name).encode(linesep=CRLF)}"


def address_header(name: str, mailboxes: list[Mailbox]) -> str:
    """One mailbox to a line, which `without_utf8` relies on."""
    return f"{name}: " + f",{CRLF} ".join(_mailbox(mailbox, name) for mailbox in mailboxes)


def _mailbox(mailbox: Mailbox, field: str) -> str:
    name = one_line(decoded(mailbox.name), field)
    if name.isascii() and "=?" not in name:
        phrase = formataddr((name, "")).removesuffix(" <>") if name else ""
    else:  # as one word where possible, since readers disagree about the space between two
        phrase = Header(name, "utf-8").encode(maxlinelen=600, linesep=CRLF)
    return f"{phrase} <{mailbox.address}>" if phrase else mailbox.address


def without_utf8(content: str) -> str:
    """For a server without SMTPUTF8: each address that needs it becomes the name of an empty group (RFC 6857)."""

    def downgrade(line: str) -> str:
        if line.isascii() or not (parts := re.fullmatch(r"([\w-]+: | )(?:.*<)?(.*?)>?(,?)", line)):
            return line
        return f"{parts[1]}{Header(parts[2], 'utf-8').encode(maxlinelen=600)} :;{parts[3]}"

    head, gap, body = content.partition(CRLF * 2)
    return CRLF.join(map(downgrade, head.split(CRLF))) + gap + body
