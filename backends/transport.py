"""What every asynchronous httpx call is sent through."""

import errno
import ssl
from functools import cache

import httpx


class Transport(httpx.AsyncHTTPTransport):
    """Fails only with httpx's own errors when the other side resets the connection."""

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        try:
            return await super().handle_async_request(request)
        except AttributeError as error:
            # uvloop gives None for the socket of a connection that was reset as it opened.
            if error.obj is None and error.name == "getpeername":
                reset = ConnectionResetError(errno.ECONNRESET, "the connection was reset")
                raise httpx.ConnectError("the connection was reset", request=request) from reset
            raise


@cache
def system_certificates() -> ssl.SSLContext:
    """Loading them blocks for longer than a call takes, so it is done once."""
    return ssl.create_default_context()
