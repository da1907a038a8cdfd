"""A stored message, read back for people."""

from dataclasses import dataclass
from email import message_from_bytes, policy
from email.message import Message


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
        message = message_from_bytes(content.encode(), policy=policy.default)
        text, html = message.get_body(("plain",)), message.get_body(("html",))
        others = [part for part in message.walk() if not part.is_multipart() and part is not text and part is not html]
        return cls(
            headers=[
                (name, str(value).encode(errors="surrogateescape").decode(errors="replace"))
                for name, value in message.items()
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
    return _data(part).decode(part.get_content_charset() or "utf-8", "replace").replace("\r\n", "\n")
