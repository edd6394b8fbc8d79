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
from gateway.chat.errors import GatewayError
from gateway.chat.events import ClientEvent, fold
from gateway.chat.request import ChatRequest, Json
from gateway.observe.capture import Capture
from gateway.observe.trace import CLIENT_LEFT, LONGEST_NAME
from gateway.sandbox.parent import Sandbox
from gateway.settings import Settings
from gateway.store.state import SharedState
from gateway.web.body import parse_body, read_body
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
    """Owns one request's body, its place in its key's limits, and the watch on its client."""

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
        self._encoder: Encoder | None = None
        self._raw = b""
        self._asked: object = None
        self._admitted = self._streaming = self._client_left = self._cancelled = False
        self._watcher: asyncio.Task[None] | None = None

    def query(self, name: str) -> str:
        return query_of(self._scope, name)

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
        if self.trace.capture:
            self.trace.capture.sent.add(self._raw)
        body = await parse_body(self._raw, self._sandbox, self.trace)
        self._note_model(body.get("model") or body.get("name"))  # Ollama's older word for it.
        return body

    async def read_request(self) -> Json:
        """The body of a request for a model, once the key's limits allow it. `relay` follows."""
        await self._admit()
        body = await self.read_json()
        self.trace.received.is_flex = body.get("service_tier") == "flex"
        self._note_request(body.get("model"))
        return body

    async def read_form(self) -> Form:
        """As `read_request`, for a body with a file in it."""
        await self._admit()
        form = Form(await self.read_bytes(), self._context.headers.get("content-type", ""))
        self._note_request(form.model)
        return form

    async def _admit(self) -> None:
        self._admitted = self.trace.received.is_for_a_model = True
        self.trace.received.key_name = self.caller.name
        self.trace.cancel = functools.partial(self._cancel, asyncio.current_task())
        self.trace.capture = Capture() if self._capturing else None
        if not self._context.from_peer:
            await quota.admit(self._store, self.caller, self.trace.id)

    def _note_model(self, name: object) -> None:
        if name and isinstance(name, str):
            self.trace.received.model = name[:LONGEST_NAME]

    def _note_request(self, model: object) -> None:
        self._asked = model or self.query("model")
        self._note_model(self._asked)
        # Only now, since a connection that is closed with unread data loses its answer.
        if self._scope.get(OVER_LIMIT):
            raise _out_of_files()

    async def relay(
        self, chat: ChatRequest | None = None, encoder: Encoder | None = None, once: bool = False
    ) -> None:
        """Returns only if this gateway is the one to answer. A stream needs its `encoder`.

        With `once`, a request that may have reached one node is not sent to another.
        """
        raw, self._raw, self._encoder = self._raw, b"", encoder
        if not self._peers.present or not isinstance(self._asked, str):
            return
        conversation = conversation_of(chat) if chat else None
        request = PeerRequest(self._scope, raw, self._asked, conversation, once)
        if await self._peers.forward(request, self._output):
            raise Relayed

    async def send_json(self, value: object) -> None:
        await self.send_encoded(msgspec.json.encode(value))

    async def send_encoded(self, json_bytes: bytes) -> None:
        await self._output.whole(200, JSON_HEADERS, json_bytes)

    async def redirect(self, location: str) -> None:
        await self._output.whole(307, {"location": location}, b"")

    async def send_answer(
        self,
        encoder: Encoder,
        batches: AsyncGenerator[list[ClientEvent], None],
        streamed: bool,
        once_encoded: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        """A stream's status waits for a first batch or heartbeat, so an early fault keeps its own.

        `once_encoded` runs before the last bytes, on which a client may send its next request.
        """
        self._encoder, self._streaming = encoder, streamed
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
        if once_encoded:
            await once_encoded()
        if streamed:
            await self._output.write(encoder.end(), last=True)
        else:
            await self.send_json(whole)

    async def stream(self, data: bytes, last: bool = False) -> None:
        assert self._encoder
        if not self._output.started:
            headers = {"content-type": self._encoder.media_type} | STREAM_HEADERS
            await self._output.start(200, headers)
        await self._output.write(data, last)

    @property
    def has_answered(self) -> bool:
        return self._output.started

    async def pass_on(
        self, status: int, headers: dict[str, str], chunks: AsyncIterator[bytes]
    ) -> None:
        """Send a worker's answer as it comes. If it breaks off, so does the connection."""
        await self._output.start(status, headers)
        try:
            async for chunk in chunks:
                await self._output.write(chunk)
        except Exception:
            self._abort()
            raise
        await self._output.write(b"", last=True)

    async def run(self, handler: Callable[[], Awaitable[None]], receive: Any, send: Any) -> None:
        self._receive = receive
        self._output = Output(send, self._settings.slow_client_seconds, self._settle)
        try:
            if error := await self._fault_of(handler):
                await self._fail(error)
        except ClientStalled:
            self._drop_client()
        finally:
            await self._settle()

    async def _fault_of(self, handler: Callable[[], Awaitable[None]]) -> GatewayError | None:
        try:
            await handler()
        except Relayed:
            pass
        except asyncio.CancelledError:
            if self._cancelled:  # No SDK tries this status again.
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
            await self._output.write(self._encoder.fail(error) if self._encoder else b"", last=True)
        else:
            body = msgspec.json.encode(error_body(self.trace.received.route, error))
            await self._output.whole(error.status, JSON_HEADERS | error.headers, body)

    def _drop_client(self) -> None:
        self.trace.status, self.trace.error_code = CLIENT_LEFT, "slow_client"
        # ASGI can only close a connection, which waits for a client that has stopped reading.
        self._abort()

    def _abort(self) -> None:
        if abort := self._scope.get(ABORT):
            abort()

    async def _settle(self) -> None:
        """Before the last byte, so that a client's next request finds its limits up to date."""
        if self._watcher:
            # The server reports a finished response as a disconnect.
            self._watcher.cancel()
        if self._admitted:
            self._admitted = False
            usage = self.trace.output.usage
            await quota.release(
                self._store, self.caller, self.trace.id, usage.prompt + usage.output
            )

    async def _watch(self, handler: asyncio.Task[Any] | None) -> None:
        """Cancels the handler when the client goes, and keeps a silent stream open till then."""
        try:
            while not await self._client_leaves_or_is_kept():
                pass
        except ClientStalled:
            self._drop_client()
        self._client_left = True
        if handler:
            handler.cancel()

    async def _client_leaves_or_is_kept(self) -> bool:
        writes = self._output.writes
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(self._settings.keep_alive_seconds):
                return bool((await self._receive())["type"] == "http.disconnect")
        if self._streaming and self._encoder and self._output.writes == writes:
            await self.stream(self._encoder.heartbeat())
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
