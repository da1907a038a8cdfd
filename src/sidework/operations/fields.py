"""Errors that know which field of a form or a request is at fault."""

from collections.abc import Iterator
from contextlib import contextmanager

from sidework.values.errors import InvalidValue


class InvalidField(InvalidValue):
    def __init__(self, field: str, message: str) -> None:
        super().__init__(message)
        self.field = field


@contextmanager
def blaming(field: str) -> Iterator[None]:
    try:
        yield
    except InvalidValue as error:
        raise InvalidField(field, str(error)) from None
