"""Hiding secrets from what people are shown. What is stored stays as it is."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

MASK = "********"

_SHORTEST_ECHO = 4  # shorter values would blot out ordinary words and numbers
_MOST_ECHOES = 200
_DEEPEST = 50
_WORD_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z])|[^A-Za-z]+")
_SECRET_NAME = re.compile(
    r"passw|passphrase|passcode|secret|token(?!iz|s\b)|credential|authori[sz]ation|cookie|bearer"
    r"|(api|access|private|signing|encryption|license) ?key|(api|access|auth|refresh|device) ?tokens"
    r"|session ?id|card ?number|credit ?card"
    r"|\b(pass|pwd|pw|auth|jwt|otp|totp|pin|cvv|cvc|ssn|signature|sig)\b"
    r"|(?<!cache )(?<!sort )(?<!primary )(?<!foreign )(?<!object )(?<!partition )(?<!idempotency )\bkey$"
)
_URL_PASSWORD = re.compile(r"(://[^\s/:@]{0,256}:)[^\s/]{1,1024}(?=@)")
_LABEL = re.compile(r"""(?<![\w-])([A-Za-z_][\w-]{0,63})(?:["']?=|["']: ?|: )""")
_LABELLED = re.compile(r"""(?i)"[^"\n]{0,4096}"|'[^'\n]{0,4096}'|(?:bearer |basic )?[^\s&,;"')}]+""")


@lru_cache(4096)
def is_secret(name: str) -> bool:
    """Whether a parameter, key or header with this name is likely to hold a secret."""
    return bool(_SECRET_NAME.search(_WORD_BREAK.sub(" ", name).lower().strip()))


def mask_text(text: str) -> str:
    """Hides the password in a URL, and the value in `password=...` or `'token': '...'`."""
    text = _URL_PASSWORD.sub(rf"\1{MASK}", text)
    parts, shown_to = [], 0
    for label in _LABEL.finditer(text):
        secret = label.start() >= shown_to and is_secret(label[1]) and not label[1].endswith(("Error", "Exception"))
        if secret and (value := _LABELLED.match(text, label.end())):
            parts += [text[shown_to : label.end()], MASK]
            shown_to = value.end()
    return "".join([*parts, text[shown_to:]])


class Masker:
    """Masks what belongs to one job. The secrets among its arguments are also hidden wherever they are echoed."""

    def __init__(self, arguments: object = None) -> None:
        secrets = dict.fromkeys(text for text in _secrets(arguments, False) if len(text) >= _SHORTEST_ECHO)
        spellings = {spelling for text in list(secrets)[:_MOST_ECHOES] for spelling in (text, repr(text)[1:-1])}
        self._echoes = sorted(spellings, key=len, reverse=True)

    def text(self, text: str) -> str:
        for secret in self._echoes:
            text = text.replace(secret, MASK)
        return mask_text(text)

    def optional(self, text: str | None) -> str | None:
        return text and self.text(text)

    def value(self, value: Any, depth: int = 0) -> Any:
        """A copy of JSON-like data, masked at every depth."""
        if depth > _DEEPEST:
            return "…"
        if isinstance(value, dict):
            return {key: MASK if _hides(key, item) else self.value(item, depth + 1) for key, item in value.items()}
        if isinstance(value, list):
            return [value[0], MASK] if _is_secret_pair(value) else [self.value(item, depth + 1) for item in value]
        return self.text(value) if isinstance(value, str) else value


def mask(value: Any) -> Any:
    """Arguments, or any other JSON-like data, with its secrets hidden."""
    return Masker(value).value(value)


def _hides(key: object, value: object) -> bool:
    return value is not None and isinstance(key, str) and is_secret(key[:256])


def _is_secret_pair(value: list[Any]) -> bool:
    """Headers often come as (name, value)."""
    return len(value) == 2 and _hides(*value) and " " not in value[0]


def _secrets(value: object, within_secret: bool, depth: int = 0) -> Iterator[str]:
    if depth > _DEEPEST:
        return
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _secrets(item, within_secret or _hides(key, item), depth + 1)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _secrets(item, within_secret or (index == 1 and _is_secret_pair(value)), depth + 1)
    elif within_secret and type(value) in (str, int):
        yield str(value)
        yield str(value).removeprefix("Bearer ")
