"""Who may use which route."""

import hmac
from typing import Any

from litestar.connection import ASGIConnection
from litestar.handlers import BaseRouteHandler

from gateway.chat.errors import GatewayError


async def require_key(connection: ASGIConnection[Any, Any, Any, Any], handler: BaseRouteHandler) -> None:
    keys = connection.app.state.gateway.settings.api_key
    if not keys or handler.opt.get("public"):
        return
    scheme, _, bearer = connection.headers.get("authorization", "").partition(" ")
    sent = bearer.strip() if scheme.lower() == "bearer" else connection.headers.get("x-api-key", "")
    if not any(hmac.compare_digest(sent.encode(), key.get_secret_value().encode()) for key in keys):
        raise GatewayError(401, "Send a valid key as `Authorization: Bearer KEY`.", code="invalid_api_key")
