"""The Litestar app: its routes, what they are given, and its lifespan."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

from litestar import Litestar, Request, Response
from litestar.datastructures import State
from litestar.di import NamedDependency, Provide
from litestar.exceptions import HTTPException
from litestar.types import Scope

from gateway.access.caller import Caller
from gateway.access.origins import Origins
from gateway.access.redaction import error_for
from gateway.apis import model_events, status, upstream
from gateway.apis.admin import doctor, library, requests, workers
from gateway.apis.anthropic import routes as anthropic
from gateway.apis.ollama import routes as ollama
from gateway.apis.openai_chat import routes as openai_chat
from gateway.apis.plain import routes as plain
from gateway.apis.responses import routes as responses
from gateway.chat.errors import GatewayError
from gateway.chat.request import Json
from gateway.console import routes as console
from gateway.core import Gateway
from gateway.turn.path import Turn
from gateway.web.context import context_of
from gateway.web.errors import error_body
from gateway.web.guard import Guard
from gateway.web.middleware import RequestMiddleware
from gateway.web.openapi import schema_route
from gateway.web.peer_proxy import PeerProxy
from gateway.web.responder import Responder

logger = logging.getLogger(__name__)
APIS = (openai_chat, responses, anthropic, ollama, plain, upstream)
MANAGEMENT = (status, model_events, workers, doctor, library, requests, console)


def create_app(gateway: Gateway, on_ready: Callable[[], Awaitable[None]] | None = None) -> Litestar:
    """`on_ready` is called once the workers marked `load-on-startup` have loaded or failed."""
    peers = PeerProxy(gateway.cluster, gateway.settings.hang_seconds)
    draining = asyncio.Event()  # The server sets it at shutdown, to end `/models/sse`.

    async def load_startup_workers() -> None:
        specs = gateway.models.catalog.workers.values()
        await gateway.models.load([spec for spec in specs if spec.load_on_startup])
        if on_ready:
            await on_ready()

    @contextlib.asynccontextmanager
    async def lifespan(_: Litestar) -> AsyncIterator[None]:
        async with gateway.running():
            gateway.spawn(load_startup_workers())
            yield
            await peers.close()

    routes = [route for api in (*APIS, *MANAGEMENT) for route in api.ROUTES]
    app = Litestar(
        route_handlers=[*routes, schema_route(gateway.settings.api_prefix)],
        guards=[Guard(gateway.keys, gateway.cluster).check],
        dependencies=_dependencies(gateway, peers, draining),
        state=State({"draining": draining}),
        lifespan=[lifespan],
        exception_handlers={Exception: _error_response},
        openapi_config=None,  # Litestar's schema would miss what a `Responder` reads and sends.
        logging_config=None,
    )
    # Around the router, as Litestar's own CORS middleware is, so that it sees unknown routes too.
    origins = Origins(gateway.settings, bool(gateway.keys))
    app.asgi_handler = RequestMiddleware(
        app.asgi_handler, origins, gateway.metrics, gateway.inspector, gateway.settings.api_prefix
    )
    return app


def _dependencies(
    gateway: Gateway, peers: PeerProxy, draining: asyncio.Event
) -> dict[str, Provide]:
    """What a route can ask for, by the name of its parameter."""

    def caller(scope: Scope) -> Caller:
        return context_of(scope).caller

    def http(scope: Scope) -> Responder:
        capturing = gateway.inspector.capturing
        return Responder(
            scope, gateway.settings, gateway.cluster.store, peers, gateway.sandbox, capturing
        )

    # It depends on `http`, because Litestar would start a task for each independent dependency.
    def turn(http: NamedDependency[Responder]) -> Turn:
        return gateway.turn(http.caller, http.trace)

    parts = {
        "settings": gateway.settings,
        "models": gateway.models,
        "pool": gateway.pool,
        "cluster": gateway.cluster,
        "watch": gateway.watch,
        "keys": gateway.keys,
        "metrics": gateway.metrics,
        "inspector": gateway.inspector,
        "draining": draining,
    }
    makers: dict[str, Callable[..., object]] = {"caller": caller, "http": http, "turn": turn}
    makers |= {name: _constant(part) for name, part in parts.items()}
    return {name: Provide(maker, sync_to_thread=False) for name, maker in makers.items()}


def _constant(part: object) -> Callable[[], Any]:
    def provide() -> Any:
        return part

    return provide


def _error_response(request: Request[Any, Any, Any], error: Exception) -> Response[Json]:
    if isinstance(error, HTTPException):
        where = f"{request.method} {request.url.path}"
        error = GatewayError(error.status_code, f"{error.detail}: {where}")
    elif not isinstance(error, GatewayError):
        logger.error("a request failed", exc_info=error)
        error = GatewayError(500, "Internal error. The gateway's log has the details.")
    context = context_of(request.scope)
    context.trace.fail(error)
    body = error_body(request.scope["path"], error_for(context.caller, error))
    return Response(body, status_code=error.status, headers=error.headers)
