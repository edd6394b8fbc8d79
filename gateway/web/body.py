"""Reads a request's JSON body, within the stated limits."""

import asyncio
import io
import sys
from collections.abc import Awaitable, Callable, Mapping

import msgspec

from gateway.chat.errors import GatewayError, bad_request
from gateway.chat.request import Json
from gateway.observe.trace import CLIENT_LEFT, LONGEST_NAME, Trace
from gateway.sandbox.parent import Sandbox
from gateway.settings import Settings
from gateway.web import json_text

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

LARGE_BYTES = 1 << 20
PEEK_SECONDS = 0.25
CLOSE = {"connection": "close"}


class _ModelOnly(msgspec.Struct):
    model: str = ""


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
    raise _too_large(settings)


async def peek_at_model(receive: Callable[[], Awaitable[Json]], headers: Mapping[str, str]) -> str:
    """The model of a request that is being refused, if its body is small and comes at once."""
    # To read would tell a client that sent `Expect` to go on.
    if "expect" in headers or not 0 < int(headers.get("content-length") or 0) <= LARGE_BYTES:
        return ""
    raw, has_more = bytearray(), True
    try:
        async with asyncio.timeout(PEEK_SECONDS):
            while has_more and len(raw) <= LARGE_BYTES:
                message = await receive()
                raw += message.get("body", b"")
                has_more = message.get("more_body", False)
        return msgspec.json.decode(raw, type=_ModelOnly).model[:LONGEST_NAME]
    except (TimeoutError, msgspec.DecodeError, UnicodeError, RecursionError):
        return ""


def decompress_zstd(raw: bytes, settings: Settings) -> bytes:
    """Stops at the size limit, since a frame need not state its size."""
    limit = settings.max_body_mib << 20
    try:
        with zstd.ZstdFile(io.BytesIO(raw)) as file:
            body = file.read(limit + 1)
    except (zstd.ZstdError, EOFError) as error:
        raise bad_request(f"The body is not zstd, as its Content-Encoding says: {error}") from None
    if len(body) > limit:
        raise _too_large(settings)
    return body


def _too_large(settings: Settings) -> GatewayError:
    reason = f"The body is over {settings.max_body_mib} MiB. Send less, or raise --max-body-mib."
    return GatewayError(413, reason, code="request_too_large", headers=CLOSE)


async def parse_body(raw: bytes, sandbox: Sandbox, trace: Trace) -> Json:
    """A large body is first checked in the sandbox, where it cannot stall other requests."""
    if len(raw) <= LARGE_BYTES:
        body, mended = json_text.parse(raw)
    else:
        mended = await sandbox.run("bodies", json_text.check, raw, overrun=_too_costly)
        body = json_text.decode(mended or raw)
    if mended:
        trace.repairs.append("lone_surrogate")
    return body


def _too_costly() -> GatewayError:
    message = "The body takes too long or too much memory to read. Send less at a time."
    return GatewayError(413, message, code="request_too_large")
