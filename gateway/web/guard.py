"""Finds out who is asking, and refuses them a route that is not theirs."""

from typing import Any

from litestar.connection import ASGIConnection
from litestar.handlers import BaseRouteHandler

from gateway.access.keys import Keys
from gateway.chat.errors import GatewayError
from gateway.cluster.cluster import Cluster
from gateway.cluster.peer_auth import PEER_HEADER, Claims
from gateway.web.context import RequestContext, context_of, target_of

ADMIN = {"admin": True}
"""The `opt` of a route that needs an admin key or the admin token."""
LOADING = ADMIN | {"loading": True}
"""The `opt` of a route that loads or unloads. With no keys set, it is open to all."""
PUBLIC = {"public": True}
"""The `opt` of a route that needs no key."""
BROWSER_CHALLENGE = {"www-authenticate": 'Basic realm="llama-gateway"'}
NEEDS_ADMIN_KEY = "This route needs an admin key. See LLAMA_GATEWAY_ADMIN_KEY."
NEEDS_TOKEN = (
    "This route needs the admin token, sent as a key. It is in the console's link that the "
    "gateway printed at its start, and `llama-gateway token` prints it for the gateway's own user."
)


class Guard:
    def __init__(self, keys: Keys, cluster: Cluster) -> None:
        self._keys = keys
        self._cluster = cluster

    async def check(
        self, connection: ASGIConnection[Any, Any, Any, Any], handler: BaseRouteHandler
    ) -> None:
        context = context_of(connection.scope)
        context.trace.received.route = connection.scope["path_template"]
        if handler.opt.get("public"):
            return
        for_admins = handler.opt.get("admin")
        # Nodes never pass on admin requests, so a peer's claims open no admin route.
        if not for_admins and (claims := self._peer_claims(connection.scope)):
            context.caller, context.from_peer = claims.caller, True
            context.signed_digest = claims.body_digest
            # Both nodes use one id, because the first may have to end this stream with an error.
            context.trace.id = claims.request_id
        elif caller := self._keys.caller(context.headers):
            context.caller = caller
        else:
            message = "Send a valid key, as `Authorization: Bearer KEY` or `x-api-key: KEY`."
            headers = BROWSER_CHALLENGE if _is_browser(context) else {"www-authenticate": "Bearer"}
            raise GatewayError(401, message, code="invalid_api_key", headers=headers)
        is_allowed = context.caller.may_load if handler.opt.get("loading") else context.caller.admin
        if for_admins and not is_allowed:
            raise self._admin_only(context)

    def _peer_claims(self, scope: Any) -> Claims | None:
        header = context_of(scope).headers.get(PEER_HEADER)
        claims = self._cluster.verify(header, target_of(scope)) if header else None
        # If we have keys, a node without keys must not let its anonymous clients in.
        return None if claims and self._keys and not claims.caller.id else claims

    def _admin_only(self, context: RequestContext) -> GatewayError:
        if self._keys:
            return GatewayError(403, NEEDS_ADMIN_KEY, code="admin_only")
        if _is_browser(context):  # A 401 makes the browser ask for a password: the token.
            return GatewayError(401, NEEDS_TOKEN, code="admin_only", headers=BROWSER_CHALLENGE)
        return GatewayError(403, NEEDS_TOKEN, code="admin_only")


def _is_browser(context: RequestContext) -> bool:
    return "text/html" in context.headers.get("accept", "")
