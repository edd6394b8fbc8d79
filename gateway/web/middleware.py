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
from gateway.web.context import CONTEXT, RequestContext
from gateway.web.errors import error_body


class RequestMiddleware(MiddlewareProtocol):
    """Makes each request's context, and accounts for the request when it has ended."""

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

        async def stamped(message: Any) -> None:
            if message["type"] == "http.response.start":
                trace.status = trace.status or message["status"]
                lines = [(name.encode(), value.encode("latin-1")) for name, value in added.items()]
                message["headers"] = [*message["headers"], *lines]
            await send(message)

        try:
            self._strip_prefix(scope)
            added |= self._origins.check(headers, scope["path"] or "/")
            if scope["method"] == "OPTIONS" and "access-control-allow-origin" in added:
                wanted = headers.get("access-control-request-headers", "")
                added["access-control-allow-headers"] = wanted
                added["access-control-allow-methods"] = "GET, POST, DELETE"
                await _answer(stamped, 204, b"")
            elif self._prefix and not scope["path"]:
                # The console's links are relative to its folder. So is this, for a proxy's sake.
                added["location"] = self._prefix.rpartition("/")[2] + "/"
                await _answer(stamped, 307, b"")
            else:
                await self.app(scope, _checking_vouched_body(receive, context), stamped)
        except GatewayError as error:
            trace.fail(error)
            added |= {"content-type": "application/json"} | error.headers
            body = msgspec.json.encode(error_body(scope["path"], error))
            await _answer(stamped, error.status, body)
        finally:
            trace.received.path = scope["path"][:LONGEST_NAME]
            self._account_for(context, scope["method"])

    def _strip_prefix(self, scope: Any) -> None:
        """Nothing behind this sees the prefix: not the router, an error's shape or a peer."""
        if not self._prefix:
            return
        if not f"{scope['path']}/".startswith(f"{self._prefix}/"):
            raise GatewayError(404, f"Not Found. This gateway's routes are under {self._prefix}/.")
        scope["path"] = scope["path"].removeprefix(self._prefix)
        scope["raw_path"] = scope["raw_path"].removeprefix(self._prefix.encode())

    def _account_for(self, context: RequestContext, method: str) -> None:
        trace, repeated_request = context.trace, ""
        if trace.visit and (
            miss := self._misses.judge(trace.visit, trace.output, context.caller.id)
        ):
            trace.cache_miss, repeated_request = miss
        # Polls of state would drown the rest.
        if method == "POST" or trace.resolution.model or trace.status >= 400:
            self._metrics.record(trace, context.caller.name)
            log_request(trace, context.caller.name)
        self._inspector.record(trace, context.caller.name, repeated_request)


def _checking_vouched_body(receive: Any, context: RequestContext) -> Any:
    """Another gateway's voucher is good only for the body that it was made for."""
    digest = hashlib.sha256()

    async def checked() -> Any:
        message = await receive()
        if context.vouched_digest and message["type"] == "http.request":
            digest.update(message.get("body", b""))
            if not message.get("more_body") and digest.hexdigest() != context.vouched_digest:
                reason = "The body is not the one that the other gateway sent."
                raise GatewayError(401, reason, code="invalid_api_key")
        return message

    return checked


async def _answer(send: Any, status: int, body: bytes) -> None:
    await send({"type": "http.response.start", "status": status, "headers": []})
    await send({"type": "http.response.body", "body": body})
