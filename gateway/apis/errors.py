"""Errors in each API's shape."""

import msgspec

from gateway.chat.errors import GatewayError
from gateway.chat.request import Json

OPENAI_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


def openai_error(error: GatewayError) -> Json:
    kind = OPENAI_TYPES.get(error.status, "invalid_request_error" if error.status < 500 else "server_error")
    return {"error": {"message": error.message, "type": kind, "param": error.param, "code": error.code} | error.details}


def error_body(route: str, error: GatewayError) -> Json:
    return openai_error(error)


def error_event(route: str, error: GatewayError) -> bytes:
    """The last event of a stream that has failed."""
    return b"data: " + msgspec.json.encode(error_body(route, error)) + b"\n\n"
