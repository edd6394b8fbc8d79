"""One HTTP request and its response: limits, keep-alives, disconnects and errors, for every API."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from typing import Any, Protocol, TypeVar, cast

import msgspec
from litestar.types import ASGIApp, Receive, Scope, Send

from gateway.access import quota
from gateway.chat.capture import Capture
from gateway.chat.errors import GatewayError
from gateway.chat.request import Json
from gateway.chat.trace import CLIENT_LEFT
from gateway.core import Gateway
from gateway.web.body import parse_body, read_body
from gateway.web.errors import error_body, error_event
from gateway.web.middleware import context_of, query_of

logger = logging.getLogger(__name__)
T = TypeVar("T", contravariant=True)
STREAM_HEADERS = {"cache-control": "no-cache", "x-accel-buffering": "no"}


class StreamEncoder(Protocol[T]):
    """Turns batches into the bytes of one API's stream."""

    media_type: str

    def start(self) -> bytes: ...

    def encode(self, batch: T) -> bytes: ...

    def keep_alive(self) -> bytes: ...

    def end(self) -> bytes: ...

    def fail(self, error: GatewayError) -> bytes: ...


class Relayed(Exception):
    """Another gateway has answered, so the handler has nothing left to do."""


class Responder:
    def __init__(self, gateway: Gateway, scope: Scope, receive: Receive, send: Send) -> None:
        self.gateway = gateway
        self.scope = scope
        self._visit = context_of(scope)
        self.trace, self.caller = self._visit.trace, self._visit.caller
        self._receive = cast("Callable[[], Awaitable[Json]]", receive)
        self._send = cast("Callable[[Json], Awaitable[None]]", send)
        self._encoder: StreamEncoder[Any] | None = None
        self._raw = b""
        self._admitted = self._started = self._wrote = self._ended = self._client_left = False
        self._watcher: asyncio.Task[None] | None = None

    def query(self, name: str) -> str:
        return query_of(self.scope, name)

    async def read_json(self) -> Json:
        """The request's body. From here on, a client that leaves cancels the handler."""
        size = self._visit.headers.get("content-length", "")
        self._raw = await read_body(self._receive, size, self.gateway.settings)
        if self.trace.capture:
            self.trace.capture.sent.add(self._raw)
        self._watcher = asyncio.create_task(self._watch(asyncio.current_task()))
        return parse_body(self._raw, self.trace)

    async def read_request(self) -> Json:
        """The body of a request for a model, once the key's limits allow it and if this gateway is to serve it."""
        cluster, from_peer = self.gateway.cluster, self._visit.from_peer
        self._admitted = self.trace.for_model = True
        self.trace.capture = Capture() if self.gateway.inspector.capturing else None
        if not from_peer:
            await quota.admit(cluster.state, self.caller, self.trace.id)
        body = await self.read_json()
        if not from_peer and await cluster.relay(self, self._raw, body):
            raise Relayed
        self._raw = b""
        return body

    async def send_json(
        self, value: object, status: int = 200, headers: dict[str, str] | None = None
    ) -> None:
        body = msgspec.json.encode(value)
        await self.start(
            status,
            {"content-type": "application/json", "content-length": str(len(body))}
            | (headers or {}),
        )
        await self.write(body, last=True)

    async def send_stream(
        self, encoder: StreamEncoder[T], batches: AsyncGenerator[T, None]
    ) -> None:
        """The status waits for the first batch or keep-alive, so that an early failure keeps its own."""
        self._encoder = encoder
        async with aclosing(batches):
            async for batch in batches:
                opening = b"" if self._started else await self.open_stream(encoder)
                await self.write(opening + encoder.encode(batch))
        opening = b"" if self._started else await self.open_stream(encoder)
        await self.write(opening + encoder.end(), last=True)

    async def open_stream(self, encoder: StreamEncoder[Any]) -> bytes:
        """Send the status, and return the stream's first bytes."""
        if self._started:
            return b""
        await self.start(200, {"content-type": encoder.media_type} | STREAM_HEADERS)
        return encoder.start()

    async def start(self, status: int, headers: dict[str, str]) -> None:
        self._started = True
        lines = [(name.encode(), value.encode()) for name, value in headers.items()]
        await self._send({"type": "http.response.start", "status": status, "headers": lines})

    async def write(self, data: bytes, last: bool = False) -> None:
        if last:
            await self._settle()
        if data or last:
            self._wrote = True
            try:
                async with asyncio.timeout(self.gateway.settings.slow_client_seconds):
                    await self._send(
                        {"type": "http.response.body", "body": data, "more_body": not last}
                    )
            except TimeoutError:
                self.trace.error_code = "slow_client"
                self._visit.drop()

    async def run(self, handler: "Handler") -> None:
        try:
            await handler(self)
        except Relayed:
            pass
        except asyncio.CancelledError:
            if self._client_left:
                self.trace.status = CLIENT_LEFT
            else:
                await self._fail(GatewayError(503, "The gateway is shutting down."))
        except GatewayError as error:
            await self._fail(error)
        except Exception:
            logger.exception("request %s failed", self.trace.id)
            await self._fail(
                GatewayError(500, f"Internal error. The log has it under {self.trace.id}.")
            )
        finally:
            await self._settle()

    async def _settle(self) -> None:
        """Before the last byte, so that a client's next request finds its limits up to date."""
        if self._ended:
            return
        self._ended = True
        if self._watcher:
            # The server reports a finished response as a disconnect.
            self._watcher.cancel()
        if self._admitted:
            usage = self.trace.usage
            await quota.release(
                self.gateway.cluster.state, self.caller, self.trace.id, usage.prompt + usage.output
            )

    async def _fail(self, error: GatewayError) -> None:
        self.trace.status, self.trace.error_code = error.status, error.code
        encoder, self._encoder = self._encoder, None
        if self._started:
            await self.write(
                encoder.fail(error) if encoder else error_event(self.trace.route, error), last=True
            )
        else:
            await self.send_json(error_body(self.trace.route, error), error.status, error.headers)

    async def _watch(self, handler: asyncio.Task[Any] | None) -> None:
        while True:
            try:
                async with asyncio.timeout(self.gateway.settings.keep_alive_seconds):
                    message = await self._receive()
            except TimeoutError:
                if (encoder := self._encoder) and not self._wrote:
                    await self.write(await self.open_stream(encoder) + encoder.keep_alive())
                self._wrote = False
                continue
            if message["type"] == "http.disconnect" and handler:
                self._client_left = True
                handler.cancel()
                return


Handler = Callable[[Responder], Awaitable[None]]


def exchange(handler: Handler) -> ASGIApp:
    """A handler as an ASGI app, which a Litestar route can return."""

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        await Responder(scope["litestar_app"].state.gateway, scope, receive, send).run(handler)

    return app
