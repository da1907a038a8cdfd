"""One value to JSON and back, by its annotation. What would not come back the same is refused."""

from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import PurePath
from typing import Any, get_origin
from uuid import UUID

import msgspec

from sidework.values.errors import TooLarge, UnstorableValue
from sidework.values.exact import NATIVE, Inexact, Patch, difference, mend, spell

MAX_BYTES = 16 * 1024 * 1024

# A stored value that starts with this is a _Patched, not plain JSON.
MARK = '{"$exact":'
_MARK_BYTES = MARK.encode()
_NOTHING = msgspec.Raw(b"")
_NOT_FROM_TEXT = (bytes, bytearray, datetime, date, time, timedelta, UUID, Decimal)


class Unknown:
    """Stands for the annotation of a task whose code this process does not have."""


class _Patched(msgspec.Struct, omit_defaults=True):
    patch: Patch | None = msgspec.field(name="$exact")
    plain: msgspec.Raw = _NOTHING
    needs: str | None = None  # the class that the reader's annotation has to supply


def _to_builtins(value: Any) -> Any:
    if hasattr(value, "__pydantic_serializer__"):
        return msgspec.Raw(value.model_dump_json(by_alias=True, round_trip=True).encode())
    if isinstance(value, PurePath):
        return str(value)
    raise Inexact(value)


def _from_builtins(kind: Any, value: Any) -> Any:
    kind = get_origin(kind) or kind
    if isinstance(value, kind):
        return value
    if hasattr(kind, "__pydantic_validator__"):
        return kind.model_validate_json(_encode(value))
    if issubclass(kind, PurePath):
        return kind(value)
    raise TypeError(f"Expected `{kind.__name__}`, got `{type(value).__name__}`")


_encode = msgspec.json.Encoder(enc_hook=_to_builtins).encode
_decode_patched = msgspec.json.Decoder(_Patched).decode


def dump(value: object) -> str:
    """JSON text for data that is made of builtins or of what `Codec.pack` returned."""
    return _encode(value).decode()


def to_text(packed: object, subject: str) -> str:
    """Like `dump`, for what a user stores: within the size limit."""
    try:
        data = _encode(packed)
    except UnicodeEncodeError as error:
        raise UnstorableValue(_half_character(subject, error)) from None
    if len(data) > MAX_BYTES:
        raise _too_large(subject, len(data))
    return data.decode()


def _too_large(subject: str, size: int) -> TooLarge:
    return TooLarge(
        f"Cannot store {subject}: {size:,} bytes is over the limit of 16 MB. "
        "Put the data in a file or a table, and pass its name or id."
    )


def _half_character(subject: str, error: UnicodeEncodeError) -> str:
    return f"Cannot store {subject}: it is not valid Unicode ({error.reason}). Pass it as bytes."


def readable(text: str) -> Any:
    """A stored value for showing to people, without its annotation."""
    if not text.startswith(MARK):
        return msgspec.json.decode(text)
    stored = _decode_patched(text)
    if stored.plain:
        return msgspec.json.decode(stored.plain)
    value = mend(None, stored.patch or [])
    try:
        return msgspec.json.decode(_encode(value))
    except (TypeError, Inexact):
        return repr(value)


class Codec:
    """Stores values of one annotation. `subject` names them in errors, as in "the result of shop.total"."""

    def __init__(self, annotation: Any, subject: str) -> None:
        self._subject = subject
        self._trusting = annotation is Unknown
        self._annotation = Any if annotation in (Unknown, object) else annotation
        try:
            decoder = msgspec.json.Decoder(self._annotation, dec_hook=_from_builtins)
        except (TypeError, NameError):  # not a type that data can be read by
            self._annotation = Any
            decoder = msgspec.json.Decoder()
        self.decode_plain = decoder.decode
        self.passes = self._types_that_pass()

    def _types_that_pass(self) -> frozenset[type]:
        """The types whose values are always their own JSON, and so need no trial run."""
        if self._trusting:  # Raw is JSON that only the worker can read exactly, such as a long decimal
            return NATIVE | {msgspec.Raw}
        if self._annotation is Any:
            return NATIVE
        options = getattr(self._annotation, "__args__", ()) if _is_union(self._annotation) else ()
        options = options or (type(None) if self._annotation is None else self._annotation,)
        return frozenset(kind for kind in NATIVE if kind in options)

    def encode(self, value: object) -> str:
        return to_text(value if type(value) in self.passes else self.pack(value), self._subject)

    def pack(self, value: object) -> msgspec.Raw:
        """The JSON for `value`, proven by a trial run to come back the same."""
        try:
            return msgspec.Raw(self._pack(value))
        except Inexact as error:
            raise UnstorableValue(f"Cannot store {self._subject}: {_explain(error)}.") from None
        except msgspec.ValidationError as error:
            raise UnstorableValue(
                f"Cannot store {self._subject}: it does not match the annotation ({error}). "
                "Give a value of that type, or change the annotation."
            ) from None
        except UnicodeEncodeError as error:
            raise UnstorableValue(_half_character(self._subject, error)) from None

    def _pack(self, value: object) -> bytes:
        try:
            plain = _encode(value)
            if len(plain) > MAX_BYTES:
                raise _too_large(self._subject, len(plain))
            got = self.decode_plain(plain)
        except (Inexact, TypeError, RecursionError, msgspec.ValidationError):
            # JSON has no form for it (NaN, tuples as keys), or it is of the wrong type.
            self._check_type(value)
            return _encode(_Patched(spell(value)))
        try:
            patch = difference(value, got)
        except Inexact as error:
            if not self._trusting or error.reason:
                raise
            return _encode(_Patched(None, msgspec.Raw(plain), type(error.part).__name__))
        if patch is None and not plain.startswith(_MARK_BYTES):
            return plain
        self._check_type(value)
        partial = patch is None or patch[0] in ("items", "values", "fields")
        return _encode(_Patched(patch, msgspec.Raw(plain) if partial else _NOTHING))

    def _check_type(self, value: object) -> None:
        msgspec.convert(value, self._annotation, builtin_types=_NOT_FROM_TEXT, dec_hook=_from_builtins)

    def decode(self, text: str) -> Any:
        if not text.startswith(MARK):
            return self.decode_plain(text)
        stored = _decode_patched(text)
        if stored.needs and self._annotation is Any:
            raise UnstorableValue(
                f"Cannot restore {self._subject}: it holds a {stored.needs}, and needs that annotation."
            )
        got = self.decode_plain(stored.plain) if stored.plain else None
        return mend(got, stored.patch) if stored.patch else got


def _is_union(annotation: Any) -> bool:
    return "Union" in str(get_origin(annotation))


def _explain(error: Inexact) -> str:
    kind = type(error.part).__name__
    return error.reason or (
        f"the {kind} would not come back as it is. If it is an enum, a dataclass or a pydantic model, "
        f"put {kind} in the annotation; otherwise use plain data, such as an id"
    )
