"""HTTP to one worker.

Calls go through httpx. Only the token stream goes through aiohttp, because with httpx there the
gateway spends 1.6 to 1.7 times the CPU on each token of one stream, and about 1.5 times with 16.

llama-server spends a thread on each idle connection, and closes some unannounced, so no connection
is used twice.
"""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import aclosing, asynccontextmanager
from typing import Any
from urllib.parse import urlencode

import aiohttp
import httpx
import msgspec

from backends.errors import BackendError, WorkerLost, WorkerStalled, WorkerUnreached, worker_fault
from backends.transport import Transport, system_certificates

Json = dict[str, Any]
CONNECT_SECONDS = 10
CROWD = 8
GATHER_SECONDS = 0.025
"""In a crowd, each answer is read only this often. Waking for a token costs more than parsing."""
_DATA = (b"data: {", b"data:{")
_STOPPED = "the worker has stopped"
_SILENT = "the worker fell silent"
_NOT_CONNECTED = (
    aiohttp.ClientConnectorError,
    aiohttp.ConnectionTimeoutError,
    httpx.ConnectError,
    httpx.ConnectTimeout,
)


class Connection:
    """Owns the requests that are open to one worker."""

    is_watched = True
    """Whether it is probed while nothing has gone wrong."""
    may_charge = False
    """Whether a request may have a price."""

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
        """Whoever is waiting for an answer, or reading one, gets WorkerLost."""
        while self._calls:
            self._calls.pop().reschedule(0)
        for response in list(self._streams):
            response.close()
        await self._session.close()

    async def probe(self) -> None:
        """Raises BackendError unless the server is well."""
        await self.call("/health")

    async def call(self, path: str, body: Json | None = None) -> Any:
        """GET, or POST if there is a body, and return the JSON answer."""
        try:
            return msgspec.json.decode(await self.call_for_bytes(path, body))
        except msgspec.DecodeError as error:
            raise _lost(error) from error

    async def call_for_bytes(self, path: str, body: Json | None = None) -> bytes:
        """As `call`, for an answer that is only passed on."""
        try:
            async with self._until_closed(), _sent(self._json_request(path, body)) as response:
                await response.aread()
        except (httpx.HTTPError, httpx.InvalidURL, OSError) as error:
            raise _lost(error) from error
        if response.status_code != 200:
            raise _refusal(response.status_code, response.content, response.headers)
        return response.content

    @asynccontextmanager
    async def exchange(
        self, method: str, path: str, headers: Mapping[str, str], content: bytes
    ) -> AsyncIterator[httpx.Response]:
        """Any request, as it is. Its answer may have any status, and has yet to be read."""
        own = {name: value for name, value in self._headers.items() if name != "Content-Type"}
        try:
            request = self._request(method, path, {**headers, **own}, content)
            async with self._until_closed(), _sent(request) as response:
                yield response
        except (httpx.HTTPError, httpx.InvalidURL, OSError) as error:
            raise _lost(error) from error

    async def stream(self, path: str, body: Json) -> AsyncGenerator[list[bytes], None]:
        """The JSON payloads of an answer, in one list for each read.

        An unstreamed answer is one payload.
        """
        try:
            async with self._open_stream(path, body) as response:
                if response.content_type != "text/event-stream":
                    yield [await response.read()]
                    return
                unended: list[bytes] = []
                last_heard = time.monotonic()
                while data := await response.content.readany():
                    unended.append(data)
                    if b"\n" in data:
                        *lines, rest = b"".join(unended).split(b"\n")
                        unended = [rest] if rest else []
                        if payloads := [
                            line[5:].lstrip() for line in lines if line.startswith(_DATA)
                        ]:
                            yield payloads
                            last_heard = time.monotonic()
                        elif time.monotonic() - last_heard > self._stall_seconds:
                            raise WorkerStalled(_SILENT)  # Newer builds ping while they hang.
                    if len(self._streams) >= CROWD:
                        await _let_tokens_gather(response)
        except (aiohttp.ClientError, OSError) as error:
            raise _lost(error) from error

    def _address(self, path: str) -> str:
        joint = "&" if "?" in path else "?"
        return f"{self._url}{path}{joint}{self._query}" if self._query else self._url + path

    def _encoded(self, body: Json) -> bytes:
        return msgspec.json.encode(body | {"model": self.model} if self.model else body)

    def _json_request(self, path: str, body: Json | None) -> httpx.Request:
        if body is None:
            return self._request("GET", path, self._headers, None)
        return self._request("POST", path, self._headers, self._encoded(body))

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
        """Give a call a deadline that only `close` sets."""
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
                    raise _refusal(response.status, await response.read(), response.headers)
                yield response
            finally:
                self._streams.remove(response)


@asynccontextmanager
async def _sent(request: httpx.Request) -> AsyncIterator[httpx.Response]:
    """A bare transport knows no proxy, cookie or redirect.

    Each call has its own, since a shared one walks all its connections for every request.
    """
    async with (
        Transport(verify=system_certificates()) as transport,
        aclosing(await transport.handle_async_request(request)) as response,
    ):
        yield response


async def _let_tokens_gather(response: aiohttp.ClientResponse) -> None:
    if response.connection and (transport := response.connection.transport):
        transport.pause_reading()
        await asyncio.sleep(GATHER_SECONDS)
        if not transport.is_closing():
            transport.resume_reading()


def _refusal(status: int, body: bytes, headers: Mapping[str, str]) -> BackendError:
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


def _lost(error: Exception) -> WorkerLost:
    if isinstance(error, aiohttp.SocketTimeoutError | httpx.ReadTimeout | httpx.WriteTimeout):
        return WorkerStalled(_SILENT)
    kind = WorkerUnreached if isinstance(error, _NOT_CONNECTED) else WorkerLost
    return kind(f"the connection to the worker failed: {str(error) or type(error).__name__}")
