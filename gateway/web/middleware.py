"""What every request passes first and last: its id, the check of its origin, and its log line."""

from typing import Any

import msgspec
from litestar.middleware import MiddlewareProtocol
from litestar.types import ASGIApp

from gateway.access.origins import Origins
from gateway.chat.errors import GatewayError
from gateway.chat.trace import Trace
from gateway.observe.inspector import Inspector
from gateway.observe.log import log_request
from gateway.observe.metrics import Metrics
from gateway.web.context import CONTEXT, RequestContext
from gateway.web.errors import error_body


class RequestMiddleware(MiddlewareProtocol):
    """Makes each request's context, and accounts for the request when it has ended."""

    def __init__(
        self, app: ASGIApp, origins: Origins, metrics: Metrics, inspector: Inspector
    ) -> None:
        self.app = app
        self._origins = origins
        self._metrics = metrics
        self._inspector = inspector

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] != "http":
            await self.app(scope, receive, send)
            return
        headers = {k.decode("latin-1"): v.decode("latin-1") for k, v in scope["headers"]}
        trace = Trace()
        context = scope[CONTEXT] = RequestContext(trace, headers)
        added = {"x-request-id": trace.id}

        async def stamped(message: Any) -> None:
            if message["type"] == "http.response.start":
                trace.status = trace.status or message["status"]
                lines = [(name.encode(), value.encode("latin-1")) for name, value in added.items()]
                message["headers"] = [*message["headers"], *lines]
            await send(message)

        try:
            added |= self._origins.check(headers, scope["path"])
            if scope["method"] == "OPTIONS" and "access-control-allow-origin" in added:
                wanted = headers.get("access-control-request-headers", "")
                added["access-control-allow-headers"] = wanted
                added["access-control-allow-methods"] = "GET, POST, DELETE"
                await _answer(stamped, 204, b"")
            else:
                await self.app(scope, receive, stamped)
        except GatewayError as error:
            trace.error_code, added["content-type"] = error.code, "application/json"
            body = msgspec.json.encode(error_body(scope["path"], error))
            await _answer(stamped, error.status, body)
        finally:
            self._account_for(context, scope["method"])

    def _account_for(self, context: RequestContext, method: str) -> None:
        trace = context.trace
        # Polls of state would drown the rest.
        if method == "POST" or trace.model or trace.status >= 400:
            self._metrics.record(trace, context.caller.name)
            log_request(trace, context.caller.name)
        if trace.for_model:
            self._inspector.record(trace, context.caller.name)


async def _answer(send: Any, status: int, body: bytes) -> None:
    await send({"type": "http.response.start", "status": status, "headers": []})
    await send({"type": "http.response.body", "body": body})
