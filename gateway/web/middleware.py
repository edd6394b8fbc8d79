"""What every request passes first and last: its id, its prefix, its origin, and its log line."""

import hashlib
from typing import Any

import msgspec
from litestar.middleware import MiddlewareProtocol
from litestar.types import ASGIApp

from gateway.access.origins import Origins
from gateway.chat.errors import GatewayError
from gateway.observe.inspector import Inspector
from gateway.observe.log import log_request
from gateway.observe.metrics import Metrics
from gateway.observe.misses.judge import Misses
from gateway.observe.trace import LONGEST_NAME, Trace
from gateway.web.body import peek_at_model
from gateway.web.context import CONTEXT, RequestContext
from gateway.web.errors import error_body

REFUSED_UNREAD = (401, 429)
"""A wrong key and a key's limits are refused before the body is read."""


class RequestMiddleware(MiddlewareProtocol):
    """Makes each request's context, and logs and counts the request when it has ended."""

    def __init__(
        self, app: ASGIApp, origins: Origins, metrics: Metrics, inspector: Inspector, prefix: str
    ) -> None:
        self.app = app
        self._origins = origins
        self._prefix = prefix
        self._metrics = metrics
        self._inspector = inspector
        self._misses = Misses()

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] != "http":
            await self.app(scope, receive, send)
            return
        headers = {k.decode("latin-1"): v.decode("latin-1") for k, v in scope["headers"]}
        trace = Trace()
        self._inspector.follow(trace)
        context = scope[CONTEXT] = RequestContext(trace, headers)
        added = {"x-request-id": trace.id}

        async def send_with_headers(message: Any) -> None:
            if message["type"] == "http.response.start":
                trace.status = trace.status or message["status"]
                if trace.status in REFUSED_UNREAD and not trace.received.body_hash:
                    trace.received.model = await peek_at_model(receive, headers)
                lines = [(name.encode(), value.encode("latin-1")) for name, value in added.items()]
                message["headers"] = [*message["headers"], *lines]
            await send(message)

        try:
            self._strip_prefix(scope)
            if scope["path"].startswith("/v1/messages") or "anthropic-version" in headers:
                added["request-id"] = trace.id
            added |= self._origins.check(headers, scope["path"] or "/")
            if scope["method"] == "OPTIONS" and "access-control-allow-origin" in added:
                wanted = headers.get("access-control-request-headers", "")
                added["access-control-allow-headers"] = wanted
                added["access-control-allow-methods"] = "GET, POST, DELETE"
                await _answer(send_with_headers, 204, b"")
            elif self._prefix and not scope["path"]:
                # The console's relative links need the final slash. The redirect is relative too,
                # because a proxy may serve us under another path.
                added["location"] = self._prefix.rpartition("/")[2] + "/"
                await _answer(send_with_headers, 307, b"")
            else:
                await self.app(scope, _verifying_body(receive, context), send_with_headers)
        except GatewayError as error:
            trace.fail(error)
            added |= {"content-type": "application/json"} | error.headers
            body = msgspec.json.encode(error_body(scope["path"], error))
            await _answer(send_with_headers, error.status, body)
        finally:
            trace.received.path = scope["path"][:LONGEST_NAME]
            self._record(context, scope["method"])

    def _strip_prefix(self, scope: Any) -> None:
        """Remove `--api-prefix` from the path, so that no later step has to know of it."""
        if not self._prefix:
            return
        if not f"{scope['path']}/".startswith(f"{self._prefix}/"):
            raise GatewayError(404, f"Not Found. This gateway's routes are under {self._prefix}/.")
        scope["path"] = scope["path"].removeprefix(self._prefix)
        scope["raw_path"] = scope["raw_path"].removeprefix(self._prefix.encode())

    def _record(self, context: RequestContext, method: str) -> None:
        trace, repeated_request = context.trace, ""
        if trace.visit and (
            miss := self._misses.judge(trace.visit, trace.output, context.caller.id)
        ):
            trace.cache_miss, repeated_request = miss
        # A GET that succeeds and uses no model is mostly a poll, and would flood the log.
        if method == "POST" or trace.resolution.model or trace.status >= 400:
            self._metrics.record(trace, context.caller.name)
            log_request(trace, context.caller.name)
        self._inspector.record(trace, context.caller.name, repeated_request)


def _verifying_body(receive: Any, context: RequestContext) -> Any:
    """Wraps `receive` to refuse a peer's request whose body is not the one that it signed."""
    digest = hashlib.sha256()

    async def checked() -> Any:
        message = await receive()
        if context.signed_digest and message["type"] == "http.request":
            digest.update(message.get("body", b""))
            if not message.get("more_body") and digest.hexdigest() != context.signed_digest:
                reason = "The body is not the one that the other gateway sent."
                raise GatewayError(401, reason, code="invalid_api_key")
        return message

    return checked


async def _answer(send: Any, status: int, body: bytes) -> None:
    await send({"type": "http.response.start", "status": status, "headers": []})
    await send({"type": "http.response.body", "body": body})
