"""Finds out who is asking, and refuses them a route that is not theirs."""

from typing import Any

from litestar.connection import ASGIConnection
from litestar.handlers import BaseRouteHandler

from gateway.access.caller import Caller
from gateway.access.keys import Keys
from gateway.access.local import LocalClients
from gateway.chat.errors import GatewayError
from gateway.cluster.cluster import Cluster
from gateway.settings import Settings
from gateway.web.context import RequestContext, context_of

ADMIN = {"admin": True}
"""The `opt` of a route that needs an admin key."""
PUBLIC = {"public": True}
"""The `opt` of a route that needs no key."""


class Guard:
    def __init__(self, settings: Settings, keys: Keys, cluster: Cluster) -> None:
        self._local = LocalClients(settings)
        self._keys = keys
        self._cluster = cluster

    async def check(
        self, connection: ASGIConnection[Any, Any, Any, Any], handler: BaseRouteHandler
    ) -> None:
        context = context_of(connection.scope)
        context.trace.route = connection.scope["path_template"]
        if handler.opt.get("public"):
            return
        address, _ = connection.scope.get("client") or ("", 0)
        self._identify(context, address, connection.scope["http_version"])
        if handler.opt.get("admin") and not context.caller.admin:
            need = "an admin key"
            if not self._keys:
                need = "a client on the gateway's own machine, or an admin key"
            message = f"This route needs {need}. See LLAMA_GATEWAY_ADMIN_KEY."
            raise GatewayError(403, message, code="admin_only")

    def _identify(self, context: RequestContext, address: str, http_version: str) -> None:
        if peer := self._cluster.peer_caller(context.headers):
            context.caller, context.from_peer = peer, True
            # An error that the first gateway adds to a broken stream then names the same answer.
            context.trace.id = context.headers.get("x-request-id", context.trace.id)
        elif not self._keys:
            context.caller = Caller(
                admin=self._local.includes(address, context.headers, http_version)
            )
        elif caller := self._keys.caller(context.headers):
            context.caller = caller
        else:
            is_browser = "text/html" in context.headers.get("accept", "")
            challenge = 'Basic realm="llama-gateway"' if is_browser else "Bearer"
            message = "Send a valid key, as `Authorization: Bearer KEY` or `x-api-key: KEY`."
            headers = {"www-authenticate": challenge}
            raise GatewayError(401, message, code="invalid_api_key", headers=headers)
