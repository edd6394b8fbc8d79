"""One HTTP request and its response: limits, heartbeats, disconnects and errors, for every API."""

import asyncio
import contextlib
import functools
import inspect
import logging
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import aclosing
from typing import Any

import msgspec
from litestar.types import ASGIApp

from gateway.access import quota
from gateway.access.redaction import error_for
from gateway.chat.conversation import conversation_of
from gateway.chat.errors import GatewayError, bad_request
from gateway.chat.events import ClientEvent, fold
from gateway.chat.request import ChatRequest, Json
from gateway.observe.capture import Capture
from gateway.observe.trace import CLIENT_LEFT, LONGEST_NAME
from gateway.sandbox.parent import Sandbox
from gateway.settings import Settings
from gateway.store.state import SharedState
from gateway.web.body import decompress_zstd, parse_body, read_body
from gateway.web.context import ABORT, OVER_LIMIT, context_of, query_of
from gateway.web.encoder import Encoder
from gateway.web.errors import error_body
from gateway.web.form import Form
from gateway.web.output import ClientStalled, Output
from gateway.web.peer_proxy import PeerProxy, PeerRequest

logger = logging.getLogger(__name__)
JSON_HEADERS = {"content-type": "application/json"}
STREAM_HEADERS = {"cache-control": "no-cache", "x-accel-buffering": "no"}
Handler = Callable[..., Coroutine[Any, Any, None]]


class Relayed(Exception):
    """Another gateway has answered, so the handler has nothing left to do."""


class Responder:
    """Reads one request and sends its response. A route gets it as `http`.

    It counts the request against its key's limits, keeps a silent stream open with heartbeats,
    and cancels the route's handler if the client disconnects.
    """

    def __init__(
        self,
        scope: Any,
        settings: Settings,
        store: SharedState,
        peers: PeerProxy,
        sandbox: Sandbox,
        capturing: bool,
    ) -> None:
        self._scope = scope
        self._settings = settings
        self._store = store
        self._peers = peers
        self._sandbox = sandbox
        self._capturing = capturing
        self._context = context_of(scope)
        self.trace, self.caller = self._context.trace, self._context.caller
        self.model = ""
        """The model that the body names, or else the query. Reading the request sets it."""
        self.encoder: Encoder | None = None
        """Writes the heartbeats of a stream, and its error if it fails."""
        self._raw = b""
        self._admitted = self._streaming = self._client_left = self._cancelled = False
        self._watcher: asyncio.Task[None] | None = None

    def query(self, name: str) -> str:
        return query_of(self._scope, name)

    @property
    def headers(self) -> dict[str, str]:
        return self._context.headers

    async def read_bytes(self) -> bytes:
        """The request's body. From here on, a client that leaves cancels the handler."""
        size = self._context.headers.get("content-length", "")
        self._raw = await read_body(self._receive, size, self._settings)
        target = (self._scope["raw_path"], self._scope["query_string"])
        self.trace.received.body_hash = hash((target, self._raw))
        self._watcher = asyncio.create_task(self._watch(asyncio.current_task()))
        return self._raw

    async def read_json(self) -> Json:
        await self.read_bytes()
        if self._context.headers.get("content-encoding", "").lower() == "zstd":
            self._raw = await asyncio.to_thread(decompress_zstd, self._raw, self._settings)
        if self.trace.capture:
            self.trace.capture.sent.add(self._raw)
        body = await parse_body(self._raw, self._sandbox, self.trace)
        name = body.get("model") or body.get("name")  # Ollama's clients may send `name`.
        if isinstance(name, str):
            self.trace.received.model = name[:LONGEST_NAME]
        return body

    async def read_request(self) -> Json:
        """The body of a request for a model, if the key's limits allow it. Call `relay` next."""
        await self._admit()
        body = await self.read_json()
        self.trace.received.is_flex = body.get("service_tier") == "flex"
        self._after_reading(body.get("model"))
        return body

    async def read_form(self) -> Form:
        """Like `read_request`, for a multipart form."""
        await self._admit()
        form = Form(await self.read_bytes(), self._context.headers.get("content-type", ""))
        self._after_reading(form.model)
        return form

    async def _admit(self) -> None:
        self._admitted = self.trace.received.is_for_a_model = True
        self.trace.received.key_name = self.caller.name
        self.trace.cancel = functools.partial(self._cancel, asyncio.current_task())
        self.trace.capture = Capture() if self._capturing else None
        if not self._context.from_peer:
            await quota.admit(self._store, self.caller, self.trace.id)

    def _after_reading(self, model: object) -> None:
        asked = model or self.query("model")
        if not isinstance(asked, str):
            raise bad_request("`model` must be a model's name, as a string.", "model")
        self.model = asked
        self.trace.received.model = asked[:LONGEST_NAME] or self.trace.received.model
        # Not sooner, because a client loses the answer if we close with its body unread.
        if self._scope.get(OVER_LIMIT):
            raise _out_of_files()

    async def relay(
        self, chat: ChatRequest | None = None, encoder: Encoder | None = None, once: bool = False
    ) -> None:
        """Pass the request to another gateway if the cluster prefers one, and raise `Relayed`.

        A route that can stream gives its `encoder`, for the error if that gateway is lost. With
        `once`, a request that may have reached one gateway is not sent to a second.
        """
        raw, self._raw, self.encoder = self._raw, b"", encoder
        if not self._peers.has_peers:
            return
        conversation = conversation_of(chat) if chat else None
        request = PeerRequest(self._scope, raw, self.model, conversation, once)
        if await self._peers.forward(request, self._output):
            raise Relayed

    async def send_json(self, value: object) -> None:
        await self._output.whole(200, JSON_HEADERS, msgspec.json.encode(value))

    async def redirect(self, location: str) -> None:
        await self._output.whole(307, {"location": location}, b"")

    async def send_answer(
        self,
        encoder: Encoder,
        batches: AsyncGenerator[list[ClientEvent], None],
        streamed: bool,
        before_end: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        """Send a turn's events as a stream, or as one JSON answer.

        A stream's status line waits for its first bytes, so that an early error keeps its status.
        `before_end` runs before the last bytes, since the client's next request may depend on it.
        """
        self.encoder, self._streaming = encoder, streamed
        events: list[ClientEvent] = []
        async with aclosing(batches):
            async for batch in batches:
                if streamed:
                    await self.stream(b"".join([encoder.encode(event) for event in batch]))
                else:
                    events += batch
        if not streamed:
            encoder.encode(events[0])
            whole = encoder.whole(fold(events[1:]))
        if before_end:
            await before_end()
        if streamed:
            await self._output.write(encoder.end(), last=True)
        else:
            await self.send_json(whole)

    async def stream(self, data: bytes, last: bool = False) -> None:
        assert self.encoder
        if not self._output.started:
            headers = {"content-type": self.encoder.media_type} | STREAM_HEADERS
            await self._output.start(200, headers)
        await self._output.write(data, last)

    @property
    def has_answered(self) -> bool:
        return self._output.started

    async def pass_on(
        self, status: int, headers: dict[str, str], chunks: AsyncIterator[bytes]
    ) -> None:
        """Send bytes as they come. If their source fails, the connection is aborted."""
        await self._output.start(status, headers)
        try:
            async for chunk in chunks:
                await self._output.write(chunk)
        except Exception:
            self._abort()
            raise
        await self._output.write(b"", last=True)

    async def run(self, handler: Callable[[], Awaitable[None]], receive: Any, send: Any) -> None:
        """Run a route's handler, and answer with the error if it raises one."""
        self._receive = receive
        self._output = Output(send, self._settings.slow_client_seconds, self._finish)
        try:
            if error := await self._error_of(handler):
                await self._fail(error)
        except ClientStalled:
            self._drop_client()
        finally:
            await self._finish()

    async def _error_of(self, handler: Callable[[], Awaitable[None]]) -> GatewayError | None:
        try:
            await handler()
        except Relayed:
            pass
        except asyncio.CancelledError:
            if self._cancelled:  # SDKs do not retry a 499, as they would a 5xx.
                return GatewayError(
                    CLIENT_LEFT, "An admin cancelled this request.", code="cancelled"
                )
            if not self._client_left:
                return GatewayError(503, "The gateway is shutting down.")
            self.trace.status = CLIENT_LEFT
        except GatewayError as error:
            return error
        except ClientStalled:
            raise
        except Exception:
            logger.exception("request %s failed", self.trace.id)
            return GatewayError(500, f"Internal error. The log has it under {self.trace.id}.")
        finally:
            self.trace.cancel = None
        return None

    def _cancel(self, handler: asyncio.Task[Any] | None) -> None:
        if handler and not self._cancelled:
            self._cancelled = True
            handler.cancel()

    async def _fail(self, error: GatewayError) -> None:
        self.trace.status = error.status
        self.trace.fail(error)
        error = error_for(self.caller, error)
        if self._output.started:
            await self._output.write(self.encoder.fail(error) if self.encoder else b"", last=True)
        else:
            body = msgspec.json.encode(error_body(self.trace.received.route, error))
            await self._output.whole(error.status, JSON_HEADERS | error.headers, body)

    def _drop_client(self) -> None:
        self.trace.status, self.trace.error_code = CLIENT_LEFT, "slow_client"
        # An ordinary close would wait for the client to read what is still buffered.
        self._abort()

    def _abort(self) -> None:
        if abort := self._scope.get(ABORT):
            abort()

    async def _finish(self) -> None:
        """Runs before the last byte, so that a client's next request finds its limits updated."""
        if self._watcher:
            # uvicorn reports a finished response as a disconnect, which must cancel nothing.
            self._watcher.cancel()
        if self._admitted:
            self._admitted = False
            usage = self.trace.output.usage
            await quota.release(
                self._store, self.caller, self.trace.id, usage.prompt + usage.output
            )

    async def _watch(self, handler: asyncio.Task[Any] | None) -> None:
        """Send heartbeats until the client disconnects, and then cancel the handler."""
        try:
            while True:
                writes = self._output.writes
                if await self._disconnects_within(self._settings.keep_alive_seconds):
                    break
                if self._streaming and self.encoder and self._output.writes == writes:
                    await self.stream(self.encoder.heartbeat())
        except ClientStalled:
            self._drop_client()
        self._client_left = True
        if handler:
            handler.cancel()

    async def _disconnects_within(self, seconds: float) -> bool:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                return bool((await self._receive())["type"] == "http.disconnect")
        return False


def _out_of_files() -> GatewayError:
    message = (
        "The gateway has as many connections as its limit on open files allows. "
        "Try again, or raise the hard limit (`ulimit -Hn`)."
    )
    return GatewayError(503, message, code="too_many_connections", headers={"retry-after": "5"})


def responding(handler: Handler) -> Callable[..., Coroutine[Any, Any, ASGIApp]]:
    """Makes a Litestar route of a function that answers through its `http: Responder`."""

    @functools.wraps(handler)
    async def route(**provided: Any) -> ASGIApp:
        async def app(scope: Any, receive: Any, send: Any) -> None:
            await provided["http"].run(lambda: handler(**provided), receive, send)

        return app

    # Litestar injects by the handler's parameters, and calls what is returned as an ASGI app.
    signature = inspect.signature(handler).replace(return_annotation=ASGIApp)
    route.__annotations__ = handler.__annotations__ | {"return": ASGIApp}
    route.__signature__ = signature  # type: ignore[attr-defined]
    return route
