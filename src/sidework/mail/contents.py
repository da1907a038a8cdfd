"""A stored message, read back for people."""

from dataclasses import dataclass
from email import message_from_string, policy
from email.message import Message

from sidework.mail.headers import CRLF, decoded


@dataclass(frozen=True)
class AttachmentInfo:
    name: str | None
    type: str
    size: int


@dataclass(frozen=True)
class Contents:
    headers: list[tuple[str, str]]
    text: str | None
    html: str | None
    attachments: list[AttachmentInfo]

    @classmethod
    def read(cls, content: str) -> "Contents":
        message = message_from_string(content, policy=policy.default)
        text, html = message.get_body(("plain",)), message.get_body(("html",))
        others = [part for part in message.walk() if not part.is_multipart() and part is not text and part is not html]
        return cls(
            headers=[
                (name, decoded(value.replace(CRLF, "")))
                for name, value in message.raw_items()
                if not name.lower().startswith(("content-", "mime-"))
            ],
            text=None if text is None else _text(text),
            html=None if html is None else _text(html),
            attachments=[AttachmentInfo(p.get_filename(), p.get_content_type(), len(_data(p))) for p in others],
        )


def _data(part: Message) -> bytes:
    data = part.get_payload(decode=True)
    return data if isinstance(data, bytes) else b""


def _text(part: Message) -> str:
    charset = part.get_content_charset("utf-8")
    try:
        return _data(part).decode(charset, "replace").replace(CRLF, "\n")
    except LookupError:
        return f"(Text in the charset {charset}, which cannot be shown.)"
