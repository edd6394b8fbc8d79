"""One request passed to another gateway, and its answer passed back."""

import asyncio
import errno
import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING
from urllib.parse import quote

import aiohttp
from yarl import URL

from gateway.chat.errors import GatewayError
from gateway.cluster.peer_auth import PEER_HEADER

if TYPE_CHECKING:
    from gateway.web.responder import Responder

CONNECT_SECONDS = 3
PROBE_SECONDS = 1
DOUBT_SECONDS = 10
EVENT_ENDS = {"text/event-stream": b"\n\n", "application/x-ndjson": b"\n"}
RETURNED_HEADERS = ("content-type", "cache-control", "x-accel-buffering", "retry-after")
ANOTHER_MAY_SERVE = (404, 429, 502, 503)


class HopFailed(Exception):
    """The client has seen nothing, so another node can be tried."""


class PeerProxy:
    def __init__(self, hang_seconds: float) -> None:
        self.running: Counter[str] = Counter()
        self._hang_seconds = hang_seconds
        self._session: aiohttp.ClientSession | None = None
        self._doubted: dict[str, float] = {}
        self._probes: dict[str, asyncio.Task[bool]] = {}

    def doubts(self, url: str) -> bool:
        return self._doubted.get(url, 0) > time.monotonic()

    async def forward(
        self, http: "Responder", url: str, voucher: str, raw: bytes, last_hope: bool
    ) -> None:
        """Only a `last_hope` has its "not now" or "not here" passed to the client."""
        target = url + quote(http.scope["path"])
        if query := http.scope["query_string"]:
            target += "?" + quote(query, safe="%&=+")
        headers = {
            k.decode(): v.decode("latin-1")
            for k, v in http.scope["headers"]
            if k.startswith(b"anthropic-")
        }
        headers |= {PEER_HEADER: voucher, "content-type": "application/json"}
        started, held = False, bytearray()
        try:
            async with (
                self._watching(url),
                self._client().post(
                    URL(target, encoded=True), data=raw, headers=headers, allow_redirects=False
                ) as got,
            ):
                if got.status == 401:
                    raise aiohttp.ClientError("it does not know this gateway")
                if got.status in ANOTHER_MAY_SERVE and not last_hope:
                    raise HopFailed(f"status {got.status}")
                returned = {
                    name: got.headers[name] for name in RETURNED_HEADERS if name in got.headers
                }
                end = EVENT_ENDS.get(got.content_type)
                async for data in got.content.iter_any():
                    searched = max(len(held) - 1, 0)
                    held += data
                    if end and (found := held.rfind(end, searched)) >= 0:
                        if not started:
                            started = True
                            await http.start(got.status, returned)
                        await http.write(bytes(held[: found + len(end)]))
                        del held[: found + len(end)]
        except (aiohttp.ClientError, OSError) as error:
            now = time.monotonic()
            self._doubted = {u: until for u, until in self._doubted.items() if until > now} | {
                url: now + DOUBT_SECONDS
            }
            if started:
                raise GatewayError(
                    502, "The gateway that was answering was lost.", code="node_lost"
                ) from error
            raise HopFailed(str(error) or "it does not answer") from error
        if not started:
            await http.start(got.status, returned | {"content-length": str(len(held))})
        await http.write(bytes(held), last=True)

    @asynccontextmanager
    async def _watching(self, url: str) -> AsyncIterator[None]:
        """Raises TimeoutError if the node freezes. Silence proves nothing, since a load can take minutes."""

        async def watch() -> None:
            while await asyncio.shield(self._probe(url)):
                pass
            deadline.reschedule(0)

        async with asyncio.timeout(None) as deadline:
            watcher = asyncio.create_task(watch())
            self.running[url] += 1
            try:
                yield
            finally:
                watcher.cancel()
                self.running -= Counter([url])

    def _probe(self, url: str) -> asyncio.Task[bool]:
        """One at a time for a node, however many requests it has."""
        if url not in self._probes:
            self._probes[url] = asyncio.create_task(self._is_alive(url))
        return self._probes[url]

    async def _is_alive(self, url: str) -> bool:
        try:
            await asyncio.sleep(PROBE_SECONDS)
            async with (
                asyncio.timeout(self._hang_seconds),
                self._client().get(f"{url}/health") as got,
            ):
                await got.read()
        except TimeoutError:
            return False
        except (aiohttp.ClientError, OSError) as error:
            # A node that is draining refuses connections and still finishes its answers.
            return getattr(error, "errno", None) not in (errno.EHOSTUNREACH, errno.ENETUNREACH)
        finally:
            del self._probes[url]
        return True

    def _client(self) -> aiohttp.ClientSession:
        if not self._session:
            self._session = aiohttp.ClientSession(
                # Idle connections are dropped here before the other side would drop them under a request.
                connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=2),
                timeout=aiohttp.ClientTimeout(total=None, sock_connect=CONNECT_SECONDS),
                cookie_jar=aiohttp.DummyCookieJar(),
            )
        return self._session

    async def close(self) -> None:
        for probe in self._probes.values():
            probe.cancel()
        if self._session:
            await self._session.close()
