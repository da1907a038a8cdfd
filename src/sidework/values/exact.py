"""Corrections for what JSON loses.

A value is stored as plain JSON and read back by its annotation. Wherever that would return something else (a
list for a tuple, an offset for a time zone, text for an unannotated date), a patch records the exact value.
Patches name only standard types, so reading one imports and runs nothing of the application's.
"""

import base64
import math
from collections import Counter, OrderedDict, deque
from collections.abc import Callable
from dataclasses import fields
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from pathlib import Path, PurePosixPath
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

MAX_DEPTH = 100

Patch = list[Any]


class Inexact(Exception):
    """No patch can restore this part of a value."""

    def __init__(self, part: object, reason: str = "") -> None:
        super().__init__(reason)
        self.part = part
        self.reason = reason


def _spell_moment(moment: datetime | time) -> list[Any]:
    zone = moment.tzinfo
    if isinstance(zone, ZoneInfo) and zone.key:
        return [moment.replace(tzinfo=None).isoformat(), moment.fold, zone.key]
    if zone is None or isinstance(zone, timezone) or _is_fixed_offset(zone):
        return [moment.isoformat(), moment.fold, None]
    raise Inexact(zone, "its time zone must be a zoneinfo.ZoneInfo or a datetime.timezone")


def _is_fixed_offset(zone: Any) -> bool:
    return zone.utcoffset(None) is not None


def _read_moment(kind: Any) -> Callable[[list[Any]], Any]:
    def read(spelling: list[Any]) -> Any:
        text, fold, zone = spelling
        moment = kind.fromisoformat(text).replace(fold=fold)
        return moment.replace(tzinfo=ZoneInfo(zone)) if zone else moment

    return read


def _spell_bytes(data: bytes) -> str:
    return base64.b64encode(data).decode()


NATIVE: frozenset[type] = frozenset({str, int, bool, type(None)})
_LEAVES: list[tuple[type, str, Callable[[Any], Any], Callable[[Any], Any]]] = [
    (float, "float", repr, float),
    (complex, "complex", repr, complex),
    (bytes, "bytes", _spell_bytes, base64.b64decode),
    (bytearray, "bytearray", _spell_bytes, lambda text: bytearray(base64.b64decode(text))),
    (Decimal, "decimal", str, Decimal),
    (UUID, "uuid", str, UUID),
    (date, "date", date.isoformat, date.fromisoformat),
    (datetime, "datetime", _spell_moment, _read_moment(datetime)),
    (time, "time", _spell_moment, _read_moment(time)),
    (timedelta, "timedelta", lambda d: [d.days, d.seconds, d.microseconds], lambda parts: timedelta(*parts)),
    (type(Path()), "path", str, Path),
    (PurePosixPath, "purepath", str, PurePosixPath),
]
_SPELLERS = {kind: (tag, spell) for kind, tag, spell, _ in _LEAVES}
_READERS = {tag: read for _, tag, _, read in _LEAVES}
_COLLECTIONS: dict[str, Any] = {kind.__name__: kind for kind in (list, tuple, set, frozenset, deque)}
_MAPPINGS: dict[str, Any] = {kind.__name__: kind for kind in (dict, OrderedDict, Counter)}
_STANDARD = NATIVE | {*_SPELLERS, *_COLLECTIONS.values(), *_MAPPINGS.values()}


def spell(value: Any, depth: int = 0) -> Patch:
    """A patch that gives `value` whatever it is applied to."""
    _check_depth(value, depth)
    kind = type(value)
    if kind not in _STANDARD:
        raise Inexact(value)
    if kind in NATIVE or (kind is float and math.isfinite(value)):
        return ["json", value]
    if kind in _SPELLERS:
        tag, spell_leaf = _SPELLERS[kind]
        return [tag, spell_leaf(value)]
    if isinstance(value, dict):
        pairs = [[spell(key, depth + 1), spell(item, depth + 1)] for key, item in value.items()]
        return [kind.__name__, pairs]
    return [kind.__name__, [spell(item, depth + 1) for item in value]]


def difference(sent: Any, got: Any, depth: int = 0) -> Patch | None:
    """The patch that turns `got` into `sent`, or None if they are the same all the way down."""
    kind: Any = type(sent)
    if isinstance(sent, (list, tuple)) and isinstance(got, (list, tuple)) and len(sent) == len(got):
        patches = _differences(sent, got, depth)
        if kind is type(got):
            return ["items", patches, None] if patches else None
        if {kind, type(got)} == {list, tuple}:
            return ["items", patches, kind.__name__]
    if kind is not type(got):
        if type(got) not in _STANDARD:
            raise Inexact(sent, f"the annotation asks for {type(got).__name__}, not {kind.__name__}")
    elif kind is dict:
        if len(sent) == len(got) and not _differences(sent, got, depth):
            patches = _differences(sent.values(), got.values(), depth)
            return ["values", patches] if patches else None
    elif names := _field_names(kind):
        patches = _differences([getattr(sent, n) for n in names], [getattr(got, n) for n in names], depth)
        return ["fields", [[names[index], patch] for index, patch in patches]] if patches else None
    elif sent == got and _traits(sent) == _traits(got):
        return None
    return spell(sent, depth)


def _differences(sent: Any, got: Any, depth: int) -> list[list[Any]]:
    _check_depth(sent, depth)
    return [
        [index, patch]
        for index, (ours, theirs) in enumerate(zip(sent, got, strict=True))
        if not (type(ours) is type(theirs) and type(ours) in _SIMPLE and ours == theirs)
        and (patch := difference(ours, theirs, depth + 1))
    ]


_SIMPLE = NATIVE | {float, date, UUID, Decimal}


def _traits(value: Any) -> object:
    """What two equal values of one type can still differ in."""
    if isinstance(value, (datetime, time)):
        return value.fold, value.tzinfo is None or _is_fixed_offset(value.tzinfo) or value.tzinfo
    if isinstance(value, (set, frozenset)):
        return {(type(member), member) for member in value}
    return None


def _field_names(kind: Any) -> tuple[str, ...]:
    if hasattr(kind, "__pydantic_private__"):
        return (*kind.model_fields, "__pydantic_fields_set__", "__pydantic_extra__", "__pydantic_private__")
    if hasattr(kind, "__dataclass_fields__"):
        return tuple(field.name for field in fields(kind))
    return tuple(getattr(kind, "__struct_fields__", ()))


def _check_depth(value: object, depth: int) -> None:
    if depth > MAX_DEPTH:
        raise Inexact(value, f"it is nested more than {MAX_DEPTH} levels deep, or contains itself")


def mend(got: Any, patch: Patch) -> Any:
    """Apply a patch to a freshly decoded value."""
    tag, body = patch[0], patch[1]
    if tag == "json":
        return body
    if tag in _READERS:
        return _READERS[tag](body)
    if tag in _COLLECTIONS:
        return _COLLECTIONS[tag](mend(None, item) for item in body)
    if tag in _MAPPINGS:
        return _MAPPINGS[tag]({mend(None, key): mend(None, item) for key, item in body})
    if tag == "fields":
        for name, inner in body:
            _set_field(got, name, mend(getattr(got, name), inner))
        return got
    parts = list(got.values() if tag == "values" else got)
    for index, inner in body:
        parts[index] = mend(parts[index], inner)
    if tag == "values":
        return dict(zip(got, parts, strict=True))
    return _COLLECTIONS[patch[2]](parts) if patch[2] else getattr(got, "_make", type(got))(parts)


def _set_field(record: Any, name: str, value: object) -> None:
    """Assign to a field, frozen or not."""
    if hasattr(record, "__struct_fields__"):
        getattr(type(record), name).__set__(record, value)
    else:
        object.__setattr__(record, name, value)
