"""Reads a request's JSON body, within the stated limits."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec

from gateway.chat.errors import GatewayError, bad_request
from gateway.chat.request import Json
from gateway.chat.surrogates import without_lone_surrogates
from gateway.chat.trace import CLIENT_LEFT, Trace
from gateway.settings import Settings

MAX_DEPTH = 128
MAX_VALUES = 4_000_000
CLOSE = {"connection": "close"}
_decode = msgspec.json.Decoder(Json).decode


async def read_body(
    receive: Callable[[], Awaitable[Json]], declared_size: str, settings: Settings
) -> bytes:
    limit = settings.max_body_mib << 20
    parts: list[bytes] = []
    size = 0
    while size <= limit and int(declared_size or 0) <= limit:
        try:
            async with asyncio.timeout(settings.slow_client_seconds):
                message = await receive()
        except TimeoutError:
            raise GatewayError(408, "The body stopped arriving.", headers=CLOSE) from None
        if message["type"] == "http.disconnect":
            raise GatewayError(CLIENT_LEFT, "The client left.")
        parts.append(message.get("body", b""))
        size += len(parts[-1])
        if size <= limit and not message.get("more_body"):
            return b"".join(parts)
    message_text = (
        f"The body is over {settings.max_body_mib} MiB. Send less, or raise --max-body-mib."
    )
    raise GatewayError(413, message_text, code="request_too_large", headers=CLOSE)


def parse_body(raw: bytes, trace: Trace) -> Json:
    # Small values take far more memory than their text, so they are counted before they are made.
    if len(raw) > MAX_VALUES and sum(map(raw.count, (b",", b"[", b"{"))) > MAX_VALUES:
        raise GatewayError(
            413, f"The body has over {MAX_VALUES:,} commas and brackets.", code="request_too_large"
        )
    try:
        try:
            body = _decode(raw)
        except msgspec.DecodeError:
            body = _decode(without_lone_surrogates(raw.decode()))
            trace.repairs.append("lone_surrogate")
    except RecursionError:
        raise _too_deep() from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise bad_request(f"The body must be a JSON object in UTF-8: {error}") from error
    level: list[Any] = [body]
    for _ in range(MAX_DEPTH):
        level = [
            v
            for node in level
            for v in (node.values() if type(node) is dict else node)
            if type(v) in (dict, list)
        ]
        if not level:
            return body
    raise _too_deep()


def _too_deep() -> GatewayError:
    return bad_request(f"The body is nested more than {MAX_DEPTH} deep.")
