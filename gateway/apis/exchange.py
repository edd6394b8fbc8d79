"""One HTTP request and its response: the body, keep-alives, disconnects and errors, for every API."""

import asyncio
import logging
from collections import Counter
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from typing import Any, Protocol, TypeVar, cast
from urllib.parse import parse_qsl

import msgspec
from litestar.types import ASGIApp, Receive, Scope, Send

from gateway.apis.errors import openai_error
from gateway.chat.errors import GatewayError, bad_request
from gateway.chat.request import Json
from gateway.chat.surrogates import without_lone_surrogates
from gateway.chat.trace import Trace
from gateway.core import Gateway
from gateway.observe.metrics import CLIENT_LEFT

logger = logging.getLogger(__name__)
T = TypeVar("T", contravariant=True)


class StreamEncoder(Protocol[T]):
    """Turns batches into the bytes of one API's stream."""

    media_type: str

    def start(self) -> bytes: ...

    def encode(self, batch: T) -> bytes: ...

    def keep_alive(self) -> bytes: ...

    def end(self) -> bytes: ...

    def fail(self, error: GatewayError) -> bytes: ...


class Exchange:
    def __init__(self, gateway: Gateway, scope: Scope, receive: Receive, send: Send) -> None:
        self.gateway = gateway
        self.scope = scope
        self.trace = Trace(scope["path_template"])
        self._receive = cast("Callable[[], Awaitable[Json]]", receive)
        self._send = cast("Callable[[Json], Awaitable[None]]", send)
        self._encoder: StreamEncoder[Any] | None = None
        self._started = False
        self._wrote = False
        self._client_left = False
        self._watcher: asyncio.Task[None] | None = None

    def query(self, name: str) -> str:
        return dict(parse_qsl(self.scope["query_string"].decode("latin-1"))).get(name, "")

    async def read_json(self) -> Json:
        """The request's body. From here on, a client that leaves cancels the handler."""
        body = bytearray()
        while True:
            message = await self._receive()
            if message["type"] == "http.disconnect":
                raise GatewayError(CLIENT_LEFT, "The client left.")
            body += message.get("body", b"")
            if not message.get("more_body"):
                break
        self._watcher = asyncio.create_task(self._watch(asyncio.current_task()))
        try:
            try:
                return msgspec.json.decode(body, type=Json)
            except msgspec.DecodeError:
                mended = msgspec.json.decode(without_lone_surrogates(body.decode()), type=Json)
                self.trace.repairs.append("lone_surrogate")
                return mended
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise bad_request(f"The body must be a JSON object in UTF-8: {error}") from error

    async def send_json(self, value: object, status: int = 200, headers: dict[str, str] | None = None) -> None:
        body = msgspec.json.encode(value)
        await self._start(
            status, {"content-type": "application/json", "content-length": str(len(body))} | (headers or {})
        )
        await self._write(body, last=True)

    async def send_stream(self, encoder: StreamEncoder[T], batches: AsyncGenerator[T, None]) -> None:
        """The status waits for the first batch or keep-alive, so that an early failure keeps its own."""
        self._encoder = encoder
        async with aclosing(batches):
            async for batch in batches:
                opening = b"" if self._started else await self._open_stream(encoder)
                await self._write(opening + encoder.encode(batch))
        opening = b"" if self._started else await self._open_stream(encoder)
        await self._write(opening + encoder.end(), last=True)

    async def run(self, handler: "Handler", error_body: Callable[[GatewayError], Json]) -> None:
        try:
            await handler(self)
        except asyncio.CancelledError:
            if self._client_left:
                self.trace.status = CLIENT_LEFT
            else:
                await self._fail(GatewayError(503, "The gateway is shutting down."), error_body)
        except GatewayError as error:
            await self._fail(error, error_body)
        except Exception:
            logger.exception("request %s failed", self.trace.id)
            await self._fail(GatewayError(500, f"Internal error. The log has it under {self.trace.id}."), error_body)
        finally:
            if self._watcher:
                self._watcher.cancel()
            if self.trace.repairs:
                logger.info(
                    "request %s to %s: repairs %s", self.trace.id, self.trace.model, dict(Counter(self.trace.repairs))
                )
            self.gateway.metrics.record(self.trace)

    async def _fail(self, error: GatewayError, error_body: Callable[[GatewayError], Json]) -> None:
        self.trace.status, self.trace.error_code = error.status, error.code
        encoder, self._encoder = self._encoder, None
        if self._started and encoder:
            await self._write(encoder.fail(error), last=True)
        elif not self._started:
            await self.send_json(error_body(error), error.status, error.headers)

    async def _watch(self, handler: asyncio.Task[Any] | None) -> None:
        while True:
            try:
                async with asyncio.timeout(self.gateway.settings.keep_alive_seconds):
                    message = await self._receive()
            except TimeoutError:
                if (encoder := self._encoder) and not self._wrote:
                    opening = b"" if self._started else await self._open_stream(encoder)
                    await self._write(opening + encoder.keep_alive())
                self._wrote = False
                continue
            if message["type"] == "http.disconnect" and handler:
                self._client_left = True
                handler.cancel()
                return

    async def _open_stream(self, encoder: StreamEncoder[Any]) -> bytes:
        await self._start(
            200, {"content-type": encoder.media_type, "cache-control": "no-cache", "x-accel-buffering": "no"}
        )
        return encoder.start()

    async def _start(self, status: int, headers: dict[str, str]) -> None:
        self._started = True
        lines = [(name.encode(), value.encode()) for name, value in (headers | {"x-request-id": self.trace.id}).items()]
        await self._send({"type": "http.response.start", "status": status, "headers": lines})

    async def _write(self, data: bytes, last: bool = False) -> None:
        if last and self._watcher:
            # The server reports a finished response as a disconnect.
            self._watcher.cancel()
        if data or last:
            self._wrote = True
            await self._send({"type": "http.response.body", "body": data, "more_body": not last})


Handler = Callable[[Exchange], Awaitable[None]]


def exchange(handler: Handler, error_body: Callable[[GatewayError], Json] = openai_error) -> ASGIApp:
    """A handler as an ASGI app, which a Litestar route can return."""

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        await Exchange(scope["litestar_app"].state.gateway, scope, receive, send).run(handler, error_body)

    return app
