"""What every request passes first and last: its id, the checks of origin and key, and its log line."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qsl

import msgspec
from litestar import Litestar
from litestar.connection import ASGIConnection
from litestar.handlers import BaseRouteHandler

from gateway.access.caller import Caller
from gateway.access.local import is_local
from gateway.access.origins import Origins
from gateway.chat.errors import GatewayError
from gateway.chat.trace import Trace
from gateway.core import Gateway
from gateway.observe.log import log_request
from gateway.web.errors import error_body

VISIT = "llama_gateway.visit"
ADMIN = {"admin": True}
"""The `opt` of a route that needs an admin key."""


@dataclass(slots=True)
class RequestContext:
    trace: Trace
    headers: dict[str, str]
    drop: Callable[[], None]
    """Ends the connection at once, with whatever is still unsent."""
    caller: Caller = field(default_factory=Caller)
    from_peer: bool = False


def context_of(scope: Any) -> RequestContext:
    visit: RequestContext = scope[VISIT]
    return visit


def query_of(scope: Any, name: str) -> str:
    query: bytes = scope["query_string"]
    return dict(parse_qsl(query.decode("latin-1"))).get(name, "")


class Front:
    """An ASGI app around the Litestar app."""

    def __init__(self, app: Litestar, gateway: Gateway) -> None:
        self._app = app
        self._gateway = gateway
        self._origins = Origins(gateway.settings, bool(gateway.keys))

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        headers = {
            name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]
        }
        trace = Trace()
        # ASGI has no way to abort a connection, and closing one waits for a client that has stopped reading.
        visit = scope[VISIT] = RequestContext(trace, headers, send.__self__.transport.abort)
        added = {"x-request-id": trace.id}

        async def stamped(message: Any) -> None:
            if message["type"] == "http.response.start":
                trace.status = trace.status or message["status"]
                message["headers"] = [
                    *message["headers"],
                    *((k.encode(), v.encode("latin-1")) for k, v in added.items()),
                ]
            await send(message)

        try:
            added |= self._origins.check(headers, scope["path"])
            if scope["method"] == "OPTIONS" and "access-control-allow-origin" in added:
                added["access-control-allow-methods"] = "GET, POST, DELETE"
                added["access-control-allow-headers"] = headers.get(
                    "access-control-request-headers", ""
                )
                await _answer(stamped, 204, b"")
            else:
                await self._app(scope, receive, stamped)
        except GatewayError as error:
            trace.error_code, added["content-type"] = error.code, "application/json"
            await _answer(
                stamped, error.status, msgspec.json.encode(error_body(scope["path"], error))
            )
        finally:
            # Polls of state would drown the rest.
            if scope["method"] == "POST" or trace.model or trace.status >= 400:
                self._gateway.metrics.record(trace)
                log_request(trace, visit.caller.name)
            if trace.for_model:
                self._gateway.inspector.record(trace, visit.caller.name)


async def _answer(send: Any, status: int, body: bytes) -> None:
    await send({"type": "http.response.start", "status": status, "headers": []})
    await send({"type": "http.response.body", "body": body})


async def identify(
    connection: ASGIConnection[Any, Any, Any, Any], handler: BaseRouteHandler
) -> None:
    """The guard of every route."""
    gateway: Gateway = connection.app.state.gateway
    visit = context_of(connection.scope)
    visit.trace.route = connection.scope["path_template"]
    if handler.opt.get("public"):
        return
    if peer := gateway.cluster.peer_caller(visit.headers):
        visit.caller, visit.from_peer = peer, True
    elif not gateway.keys:
        address, _ = connection.scope["client"] or ("", 0)
        visit.caller = Caller(admin=is_local(address, visit.headers, gateway.settings))
    elif caller := gateway.keys.caller(visit.headers):
        visit.caller = caller
    else:
        challenge = (
            'Basic realm="llama-gateway"'
            if "text/html" in visit.headers.get("accept", "")
            else "Bearer"
        )
        message = "Send a valid key, as `Authorization: Bearer KEY` or `x-api-key: KEY`."
        raise GatewayError(
            401, message, code="invalid_api_key", headers={"www-authenticate": challenge}
        )
    if handler.opt.get("admin") and not visit.caller.admin:
        need = (
            "an admin key"
            if gateway.keys
            else "a client on the gateway's own machine, or an admin key"
        )
        raise GatewayError(
            403, f"This route needs {need}. See LLAMA_GATEWAY_ADMIN_KEY.", code="admin_only"
        )
