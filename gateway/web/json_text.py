"""Parses a body's JSON within the limits on its depth and its number of values."""

from typing import Any

import msgspec

from gateway.chat.errors import GatewayError, bad_request
from gateway.chat.request import Json
from gateway.chat.surrogates import mend_surrogates

MAX_DEPTH = 128
MAX_VALUES = 4_000_000
MAX_CONTAINERS = 200_000
"""Objects and arrays. Each is a message, a part or a schema that Python must look at."""
_ALL_BUT_MARKS = bytes(set(range(256)) - set(b'",[{'))
decode = msgspec.json.Decoder(Json).decode


def parse(raw: bytes) -> tuple[Json, bytes | None]:
    """The body, and its mended text if it had lone surrogates."""
    _check_counts(raw)
    mended = None
    try:
        try:
            body = decode(raw)
        except msgspec.DecodeError:
            raw.decode()  # Only valid UTF-8 can be mended.
            body = decode(mended := mend_surrogates(raw))
    except RecursionError:
        raise _too_deep() from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise bad_request(f"The body must be a JSON object in UTF-8: {error}") from error
    _check_depth(body)
    return body, mended


def check(raw: bytes) -> bytes | None:
    """`parse` for the sandbox. It returns no body, which is quicker to decode than to unpickle."""
    return parse(raw)[1]


def _check_counts(raw: bytes) -> None:
    """Counts values in the text, because parsed ones take many times the memory."""
    if len(raw) <= MAX_CONTAINERS:
        return
    marks = raw.replace(rb"\\", b"").replace(rb"\"", b"").translate(None, _ALL_BUT_MARKS)
    # A member has at most two strings, which is four quotes.
    if marks.count(b'"') > 4 * MAX_VALUES:
        raise _too_many(MAX_VALUES, "values")
    # Every second piece between quotes is the inside of a string, whose marks do not count.
    structure = b"".join(marks.replace(b'""', b"").split(b'"')[::2])
    if len(structure) > MAX_VALUES:
        raise _too_many(MAX_VALUES, "values")
    if len(structure) - structure.count(b",") > MAX_CONTAINERS:
        raise _too_many(MAX_CONTAINERS, "objects and arrays")


def _check_depth(body: Json) -> None:
    level: list[Any] = [body]
    for _ in range(MAX_DEPTH):
        level = [
            value
            for node in level
            for value in (node.values() if type(node) is dict else node)
            if type(value) in (dict, list)
        ]
        if not level:
            return
    raise _too_deep()


def _too_many(limit: int, what: str) -> GatewayError:
    message = f"The body has over {limit:,} {what}. Join small parts, or send less at a time."
    return GatewayError(413, message, code="request_too_large")


def _too_deep() -> GatewayError:
    return bad_request(f"The body is nested more than {MAX_DEPTH} deep.")
