"""The Litestar app and its lifespan."""

import asyncio
import contextlib
import logging
import signal
from collections.abc import AsyncIterator, Callable
from typing import Any

from litestar import Litestar, Request, Response
from litestar.datastructures import State
from litestar.exceptions import HTTPException

from backends.threads import in_background
from gateway.apis import status, workers
from gateway.apis.anthropic import routes as anthropic
from gateway.apis.ollama import routes as ollama
from gateway.apis.openai_chat import routes as openai_chat
from gateway.apis.plain import routes as relay
from gateway.apis.responses import routes as responses
from gateway.chat.errors import GatewayError
from gateway.chat.request import Json
from gateway.console import routes as console
from gateway.core import Gateway
from gateway.web.errors import error_body
from gateway.web.middleware import context_of, identify

logger = logging.getLogger(__name__)
APIS = (openai_chat, responses, anthropic, ollama, relay, status, workers, console)


def create_app(
    gateway: Gateway, port: int = 0, on_ready: Callable[[], None] = lambda: None
) -> Litestar:
    """`on_ready` is called once the workers marked `load-on-startup` have loaded or failed."""

    async def load_startup_workers() -> None:
        await gateway.load(
            [spec for spec in gateway.catalog.workers.values() if spec.load_on_startup]
        )
        await in_background(on_ready)

    @contextlib.asynccontextmanager
    async def lifespan(_: Litestar) -> AsyncIterator[None]:
        gateway.spawn(load_startup_workers())
        gateway.spawn(gateway.watch.run())
        gateway.spawn(gateway.cluster.run(port))
        asyncio.get_running_loop().add_signal_handler(
            signal.SIGHUP, lambda: gateway.spawn(gateway.watch.reload())
        )
        try:
            yield
        finally:
            await gateway.close()

    return Litestar(
        route_handlers=[route for api in APIS for route in api.ROUTES],
        guards=[identify],
        state=State({"gateway": gateway}),
        lifespan=[lifespan],
        exception_handlers={Exception: _error_response},
        openapi_config=None,
        logging_config=None,
    )


def _error_response(request: Request[Any, Any, Any], error: Exception) -> Response[Json]:
    if isinstance(error, HTTPException):
        error = GatewayError(
            error.status_code, f"{error.detail}: {request.method} {request.url.path}"
        )
    elif not isinstance(error, GatewayError):
        logger.error("a request failed", exc_info=error)
        error = GatewayError(500, "Internal error. The gateway's log has the details.")
    context_of(request.scope).trace.error_code = error.code
    return Response(
        error_body(request.scope["path"], error), status_code=error.status, headers=error.headers
    )
