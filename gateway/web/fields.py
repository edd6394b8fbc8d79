"""Typed reading of a request body."""

from typing import TypeVar

import msgspec

from gateway.chat.errors import bad_request

T = TypeVar("T")


def convert(value: object, kind: type[T]) -> T:
    """The value as `kind`, or a 400 that names the field at fault."""
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        path = str(error).partition(" - at `$.")[2].rstrip("`")
        raise bad_request(f"Invalid request: {error}", path or None) from error
