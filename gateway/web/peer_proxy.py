"""One request passed to another gateway, and its answer passed back. The cluster chooses which."""

import asyncio
import hashlib
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from urllib.parse import quote

import httpx

from backends.transport import Transport, system_certificates
from gateway.chat.errors import ALREADY_SENT, NO_RETRY, GatewayError
from gateway.cluster.cluster import Cluster
from gateway.cluster.node import Node
from gateway.cluster.peer_auth import PEER_HEADER, Claims
from gateway.observe.trace import Resolution
from gateway.web import side_requests
from gateway.web.context import context_of, target_of
from gateway.web.output import Output
from gateway.web.peer_probes import PeerProbes

logger = logging.getLogger(__name__)
CONNECT_SECONDS = 3
EVENT_ENDS = {"text/event-stream": b"\n\n", "application/x-ndjson": b"\n"}
PASSED_HEADERS = ("anthropic-", *side_requests.LABELS)
RETURNED_HEADERS = ("content-type", "cache-control", "x-accel-buffering", "retry-after", *NO_RETRY)
ANOTHER_MAY_SERVE = (404, 429, 502, 503)
NEVER_SERVED = (httpx.ConnectError, httpx.ConnectTimeout, httpx.InvalidURL)


class PeerDeclined(Exception):
    """A node did not serve the request. The client has got nothing, so another may be tried."""


@dataclass(frozen=True)
class PeerRequest:
    scope: Any
    body: bytes
    model: str
    conversation: str | None
    once: bool = False


class PeerProxy:
    """Owns the connections to other gateways."""

    def __init__(self, cluster: Cluster, hang_seconds: float) -> None:
        self._cluster = cluster
        self._probes = PeerProbes(lambda: self._client, hang_seconds)

    @property
    def has_peers(self) -> bool:
        return self._cluster.has_peers

    async def forward(self, request: PeerRequest, output: Output) -> bool:
        """Have another node answer. Returns False if this node must answer or refuse."""
        context = context_of(request.scope)
        trace = context.trace
        # A peer's request is never passed on again, even if its signature is bad, so none can loop.
        if PEER_HEADER in context.headers:
            return False
        route = await self._cluster.route(request.model, context.caller, request.conversation)
        if route is None:
            return False
        for node in route.nodes:
            await self._cluster.remember(route, node)
            trace.received.was_relayed = node is not None
            if node is None:
                return False
            trace.resolution = Resolution(route.model)
            try:
                await self._forward_to(node, request, output, is_last=node is route.nodes[-1])
                return True
            except PeerDeclined as cause:
                logger.warning("request %s was not served at %s: %s", trace.id, node.url, cause)
        raise GatewayError(502, f"No gateway that has {route.model!r} answers.", code="node_lost")

    async def close(self) -> None:
        self._probes.close()
        if "_client" in vars(self):
            await self._client.aclose()

    async def _forward_to(
        self, node: Node, request: PeerRequest, output: Output, is_last: bool
    ) -> None:
        """A status in `ANOTHER_MAY_SERVE` reaches the client only from the last node to try."""
        try:
            async with self._watching(node.url), self._open(node, request) as answer:
                if answer.status_code == httpx.codes.UNAUTHORIZED:
                    self._cluster.peers.note_failure(node.url)
                    raise PeerDeclined("it does not know this gateway")
                has_failed = answer.status_code == httpx.codes.BAD_GATEWAY
                was_sent = ALREADY_SENT in answer.headers or (request.once and has_failed)
                if answer.status_code in ANOTHER_MAY_SERVE and not (is_last or was_sent):
                    raise PeerDeclined(f"status {answer.status_code}")
                headers = {k: answer.headers[k] for k in RETURNED_HEADERS if k in answer.headers}
                rest = await _pass_whole_events(answer, headers, output)
        except (httpx.HTTPError, httpx.InvalidURL, OSError) as error:
            self._cluster.peers.note_failure(node.url)
            has_arrived = not isinstance(error, NEVER_SERVED)
            if output.started or (request.once and has_arrived):
                message = "The gateway that was answering was lost."
                raise GatewayError(502, message, code="node_lost") from error
            raise PeerDeclined(str(error) or "it does not answer") from error
        if output.started:
            await output.write(rest, last=True)
        else:
            await output.whole(answer.status_code, headers, rest)

    @asynccontextmanager
    async def _open(self, node: Node, request: PeerRequest) -> AsyncIterator[httpx.Response]:
        context = context_of(request.scope)
        url = node.url + quote(request.scope["path"])
        if query := request.scope["query_string"]:
            url += "?" + quote(query, safe="%&=+")
        headers = {k: v for k, v in context.headers.items() if k.startswith(PASSED_HEADERS)}
        digest = (await asyncio.to_thread(hashlib.sha256, request.body)).hexdigest()
        claims = Claims(context.caller, context.trace.id, target_of(request.scope), digest)
        headers[PEER_HEADER] = self._cluster.sign(claims, node)
        headers["content-type"] = context.headers.get("content-type", "application/json")
        lines = [(k.encode("latin-1"), v.encode("latin-1")) for k, v in headers.items()]
        async with self._client.stream("POST", url, content=request.body, headers=lines) as answer:
            yield answer

    @asynccontextmanager
    async def _watching(self, url: str) -> AsyncIterator[None]:
        """Raises TimeoutError if the node fails a probe. Its answer may be silent for minutes."""

        async def watch() -> None:
            await self._probes.until_frozen(url)
            deadline.reschedule(0)

        async with asyncio.timeout(None) as deadline:
            watcher = asyncio.create_task(watch())
            try:
                with self._cluster.peers.serving(url):
                    yield
            finally:
                watcher.cancel()

    @cached_property
    def _client(self) -> httpx.AsyncClient:
        # We close idle connections first, so that the peer cannot close one as we reuse it.
        limits = httpx.Limits(
            max_connections=None, max_keepalive_connections=20, keepalive_expiry=2
        )
        # With a transport of its own, a client takes no proxy from the environment.
        return httpx.AsyncClient(
            transport=Transport(verify=system_certificates(), limits=limits),
            timeout=httpx.Timeout(None, connect=CONNECT_SECONDS),
        )


async def _pass_whole_events(
    answer: httpx.Response, headers: dict[str, str], output: Output
) -> bytes:
    """Returns the bytes after the last whole event. Half an event would garble a later error."""
    end = EVENT_ENDS.get(headers.get("content-type", "").partition(";")[0])
    held = bytearray()
    async for data in answer.aiter_bytes():
        searched = max(len(held) - 1, 0)
        held += data
        if end and (found := held.rfind(end, searched)) >= 0:
            if not output.started:
                await output.start(answer.status_code, headers)
            await output.write(bytes(held[: found + len(end)]))
            del held[: found + len(end)]
    return bytes(held)
