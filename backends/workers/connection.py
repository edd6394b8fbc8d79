"""HTTP to one worker."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import aiohttp
import msgspec

from backends.errors import WorkerLost, WorkerRefused, WorkerStalled

Json = dict[str, Any]
CONNECT_SECONDS = 10
CROWD, GATHER_SECONDS = 8, 0.025
"""With this many answers running, each is read only this often.

Waking for a token costs more than parsing it.
"""


class Connection:
    def __init__(self, url: str, api_key: str | None, stall_seconds: float) -> None:
        self._url = url.rstrip("/").removesuffix("/v1")
        headers = {"Content-Type": "application/json"}
        if api_key:
            headers["Authorization"] = f"Bearer {api_key}"
        self._reading: set[aiohttp.ClientResponse] = set()
        self._session = aiohttp.ClientSession(
            # llama-server spends a thread on each idle connection, and closes some
            # unannounced: reuse none.
            connector=aiohttp.TCPConnector(force_close=True, limit=0),
            timeout=aiohttp.ClientTimeout(
                total=None, sock_connect=CONNECT_SECONDS, sock_read=stall_seconds
            ),
            headers=headers,
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=("Accept", "Accept-Encoding", "User-Agent"),
        )

    async def close(self) -> None:
        """Whoever is reading an answer gets WorkerLost."""
        for response in list(self._reading):
            response.close()
        await self._session.close()

    async def call(self, path: str, body: Json | None = None) -> Any:
        """GET, or POST if there is a body, and return the JSON answer."""
        try:
            async with self._open(path, body) as response:
                return msgspec.json.decode(await response.read())
        except (aiohttp.ClientError, OSError, msgspec.DecodeError) as error:
            raise _lost(error) from error

    async def stream(self, path: str, body: Json) -> AsyncGenerator[list[bytes], None]:
        """The JSON payloads of an answer, in one list for each read.

        An unstreamed answer is one payload.
        """
        try:
            async with self._open(path, body) as response:
                if response.content_type != "text/event-stream":
                    yield [await response.read()]
                    return
                unended: list[bytes] = []
                while data := await response.content.readany():
                    unended.append(data)
                    if b"\n" in data:
                        *lines, rest = b"".join(unended).split(b"\n")
                        unended = [rest] if rest else []
                        if payloads := [line[6:] for line in lines if line.startswith(b"data: {")]:
                            yield payloads
                    if len(self._reading) >= CROWD:
                        await _let_tokens_gather(response)
        except (aiohttp.ClientError, OSError) as error:
            raise _lost(error) from error

    @asynccontextmanager
    async def _open(self, path: str, body: Json | None) -> AsyncIterator[aiohttp.ClientResponse]:
        if self._session.closed:
            raise WorkerLost("the worker has stopped")
        method, data = ("GET", None) if body is None else ("POST", msgspec.json.encode(body))
        payload = data and aiohttp.BytesPayload(data, content_type="application/json")
        async with self._session.request(
            method, self._url + path, data=payload, allow_redirects=False
        ) as response:
            self._reading.add(response)
            try:
                if response.status != 200:
                    raise WorkerRefused(response.status, _error_in(await response.read()))
                yield response
            finally:
                self._reading.remove(response)


async def _let_tokens_gather(response: aiohttp.ClientResponse) -> None:
    if response.connection and (transport := response.connection.transport):
        transport.pause_reading()
        await asyncio.sleep(GATHER_SECONDS)
        if not transport.is_closing():
            transport.resume_reading()


def _error_in(body: bytes) -> dict[str, object]:
    try:
        error = msgspec.json.decode(body)["error"]
    except (msgspec.DecodeError, UnicodeDecodeError, KeyError, TypeError):
        error = body[:500].decode(errors="replace")
    return error if isinstance(error, dict) else {"message": str(error)}


def _lost(error: Exception) -> WorkerLost:
    if isinstance(error, aiohttp.SocketTimeoutError):
        return WorkerStalled("the worker fell silent")
    return WorkerLost(f"the connection to the worker failed: {str(error) or type(error).__name__}")
