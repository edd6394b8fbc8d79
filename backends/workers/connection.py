"""HTTP to one worker.

Calls go through httpx. Only the token stream goes through aiohttp, because with httpx there the
gateway spends 1.6 to 1.7 times the CPU on each token of one stream, and about 1.5 times with 16.

llama-server spends a thread on each idle connection, and closes some unannounced, so no connection
is used twice.
"""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager, aclosing, asynccontextmanager
from typing import Any
from urllib.parse import urlencode

import aiohttp
import httpx
import msgspec

from backends.causes import system_cause
from backends.errors import BackendError, WorkerLost, WorkerStalled, WorkerUnreached, worker_fault
from backends.transport import Transport, system_certificates

Json = dict[str, Any]
CONNECT_SECONDS = 10
MANY_STREAMS = 8
BATCH_SECONDS = 0.025
"""With MANY_STREAMS open, each is read this often, since waking for a token costs more than
parsing it.
"""
_EVENT_PREFIXES = (b"data: {", b"data:{")
_STOPPED = "the worker has stopped"
_SILENT = "the worker fell silent"
_NOT_CONNECTED = (
    aiohttp.ClientConnectorError,
    aiohttp.ConnectionTimeoutError,
    httpx.ConnectError,
    httpx.ConnectTimeout,
)
_CAUSES = (
    ((aiohttp.ConnectionTimeoutError, httpx.ConnectTimeout), "it timed out"),
    ((aiohttp.InvalidURL, httpx.InvalidURL, httpx.UnsupportedProtocol), "its address is no URL"),
    (_NOT_CONNECTED, "it could not be opened"),
)
"""The libraries' own messages quote Python objects, or are empty."""


class Connection:
    """Sends requests to one worker, and keeps the open ones so that `close` can end them."""

    is_watched = True
    """Whether the server gets regular health probes, and not only one after a fault."""
    may_charge = False
    """Whether the server may bill for a request, which is then never sent twice."""

    def __init__(
        self, url: str, api_key: str | None, stall_seconds: float, model: str = ""
    ) -> None:
        """`model` is named in every request, for a server that has several."""
        self.model = model
        self._query = urlencode({"model": model, "autoload": "true"}) if model else ""
        self._url = url.rstrip("/").removesuffix("/v1")
        self._headers = {"Content-Type": "application/json", "Connection": "close"}
        if api_key:
            self._headers["Authorization"] = f"Bearer {api_key}"
        self._stall_seconds = stall_seconds
        self._timeout = httpx.Timeout(stall_seconds, connect=CONNECT_SECONDS)
        self._calls: set[asyncio.Timeout] = set()
        self._streams: set[aiohttp.ClientResponse] = set()
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(force_close=True, limit=0),
            timeout=aiohttp.ClientTimeout(
                total=None, sock_connect=CONNECT_SECONDS, sock_read=stall_seconds
            ),
            headers=self._headers,
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=("Accept", "Accept-Encoding", "User-Agent"),
        )

    async def close(self) -> None:
        """End every open request. Its caller gets WorkerLost."""
        while self._calls:
            self._calls.pop().reschedule(0)
        for response in list(self._streams):
            response.close()
        await self._session.close()

    async def probe(self) -> None:
        """Raises BackendError unless the server is healthy."""
        await self.call("/health")

    async def call(self, path: str, body: Json | None = None) -> Any:
        """GET, or POST if there is a body, and return the JSON answer."""
        try:
            return msgspec.json.decode(await self.call_for_bytes(path, body))
        except msgspec.DecodeError as error:
            raise _as_worker_lost(error) from error

    async def call_for_bytes(self, path: str, body: Json | None = None) -> bytes:
        """Like `call`, but the answer is not decoded."""
        method, content = ("GET", None) if body is None else ("POST", self._encoded(body))
        async with self._send(method, path, self._headers, content) as response:
            await response.aread()
        if response.status_code != 200:
            raise _error_from_answer(response.status_code, response.content, response.headers)
        return response.content

    def exchange(
        self, method: str, path: str, headers: Mapping[str, str], content: bytes
    ) -> AbstractAsyncContextManager[httpx.Response]:
        """Pass a client's request on. The caller checks the status and reads the body."""
        own = {name: value for name, value in self._headers.items() if name != "Content-Type"}
        return self._send(method, path, {**headers, **own}, content)

    async def stream(self, path: str, body: Json) -> AsyncGenerator[list[bytes], None]:
        """POST, and yield the JSON of the server-sent events, as one list for each network read.

        If the server does not stream, its whole answer is the only item.
        """
        try:
            async with self._open_stream(path, body) as response:
                if response.content_type != "text/event-stream":
                    yield [await response.read()]
                    return
                partial_line: list[bytes] = []
                last_event = time.monotonic()
                while data := await response.content.readany():
                    partial_line.append(data)
                    if b"\n" in data:
                        *lines, rest = b"".join(partial_line).split(b"\n")
                        partial_line = [rest] if rest else []
                        events = (line for line in lines if line.startswith(_EVENT_PREFIXES))
                        if payloads := [line.removeprefix(b"data:").lstrip() for line in events]:
                            yield payloads
                            last_event = time.monotonic()
                        elif time.monotonic() - last_event > self._stall_seconds:
                            # A hung llama-server still sends pings, so no read times out.
                            raise WorkerStalled(_SILENT)
                    if len(self._streams) >= MANY_STREAMS:
                        await _pause_reading(response)
        except (aiohttp.ClientError, OSError) as error:
            raise _as_worker_lost(error) from error

    def _address(self, path: str) -> str:
        separator = "&" if "?" in path else "?"
        return f"{self._url}{path}{separator}{self._query}" if self._query else self._url + path

    def _encoded(self, body: Json) -> bytes:
        return msgspec.json.encode(body | {"model": self.model} if self.model else body)

    @asynccontextmanager
    async def _send(
        self, method: str, path: str, headers: Mapping[str, str], content: bytes | None
    ) -> AsyncIterator[httpx.Response]:
        """Uses a transport and no client, so that no proxy, cookie or redirect applies.

        Each call has its own transport, since a shared one scans all its connections every time.
        """
        try:
            request = self._request(method, path, headers, content)
            async with (
                self._until_closed(),
                Transport(verify=system_certificates()) as transport,
                aclosing(await transport.handle_async_request(request)) as response,
            ):
                yield response
        except (httpx.HTTPError, httpx.InvalidURL, OSError) as error:
            raise _as_worker_lost(error) from error

    def _request(
        self, method: str, path: str, headers: Mapping[str, str], content: bytes | None
    ) -> httpx.Request:
        request = httpx.Request(
            method,
            self._address(path),
            content=content,
            headers=httpx.Headers(headers, encoding="latin-1"),
            extensions={"timeout": self._timeout.as_dict()},
        )
        if request.url.userinfo:
            login = httpx.BasicAuth(request.url.username, request.url.password)
            return next(login.auth_flow(request))
        return request

    @asynccontextmanager
    async def _until_closed(self) -> AsyncIterator[None]:
        """Lets `close` interrupt a call, through a timeout that has no deadline until then."""
        if self._session.closed:
            raise WorkerUnreached(_STOPPED)
        try:
            async with asyncio.timeout(None) as deadline:
                self._calls.add(deadline)
                try:
                    yield
                finally:
                    self._calls.discard(deadline)
        except TimeoutError as error:
            raise WorkerLost(_STOPPED) from error

    @asynccontextmanager
    async def _open_stream(self, path: str, body: Json) -> AsyncIterator[aiohttp.ClientResponse]:
        if self._session.closed:
            raise WorkerUnreached(_STOPPED)
        payload = aiohttp.BytesPayload(self._encoded(body), content_type="application/json")
        url = self._address(path)
        async with self._session.post(url, data=payload, allow_redirects=False) as response:
            self._streams.add(response)
            try:
                if response.status != 200:
                    raise _error_from_answer(
                        response.status, await response.read(), response.headers
                    )
                yield response
            finally:
                self._streams.remove(response)


async def _pause_reading(response: aiohttp.ClientResponse) -> None:
    if response.connection and (transport := response.connection.transport):
        transport.pause_reading()
        await asyncio.sleep(BATCH_SECONDS)
        if not transport.is_closing():
            transport.resume_reading()


def _error_from_answer(status: int, body: bytes, headers: Mapping[str, str]) -> BackendError:
    """Servers put the message in different places. The result has llama-server's shape."""
    try:
        answer = msgspec.json.decode(body)
    except (msgspec.DecodeError, UnicodeDecodeError):
        answer = None
    error: dict[str, object]
    match answer:
        case {"error": dict(inner)} | [{"error": dict(inner)}]:
            error = inner
        case {"error": str(message)} | {"message": str(message)}:
            error = answer | {"message": message}
        case _:
            error = {"message": body[:500].decode(errors="replace")}
    return worker_fault(status, error, headers.get("retry-after", ""))


def _as_worker_lost(error: Exception) -> WorkerLost:
    if isinstance(error, aiohttp.SocketTimeoutError | httpx.ReadTimeout | httpx.WriteTimeout):
        return WorkerStalled(_SILENT)
    kind = WorkerUnreached if isinstance(error, _NOT_CONNECTED) else WorkerLost
    known = (cause for kinds, cause in _CAUSES if isinstance(error, kinds))
    cause = system_cause(error) or next(known, "its answer broke off, or is not HTTP")
    return kind(f"the connection to the worker failed: {cause}")
