"""One client's connection: uvicorn's protocol, with the limits on headers that it lacks."""

import asyncio
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from gateway.web.context import ABORT, OVER_LIMIT

MAX_HEADER_BYTES = 1 << 20
TLS_CLOSE_SECONDS = 1


class ClientProtocol(HttpToolsProtocol):
    """Drops a client whose headers are too slow or too long."""

    header_seconds: float
    is_over_limit = False
    _deadline: asyncio.TimerHandle | None = None
    _header_bytes = 0
    _in_body = False
    _is_draining = False

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._await_headers()

    def connection_lost(self, exc: Exception | None) -> None:
        self._cancel_deadline()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        if not self._in_body:
            self._await_headers()
            self._header_bytes += len(data)
        super().data_received(data)
        if self._header_bytes > MAX_HEADER_BYTES:
            self.transport.abort()

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._await_headers()
        scope: Any = self.scope
        scope[ABORT], scope[OVER_LIMIT] = self.transport.abort, self.is_over_limit

    def on_headers_complete(self) -> None:
        self._cancel_deadline()
        self._in_body = True
        super().on_headers_complete()
        if self.is_over_limit and self.cycle:
            self.cycle.keep_alive = False

    def on_message_complete(self) -> None:
        self._in_body = False
        super().on_message_complete()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        self._abort_if_slow_to_close()

    def shutdown(self) -> None:
        self._is_draining = True
        if not self.transport.is_closing():
            super().shutdown()
        self._abort_if_slow_to_close()

    def _abort_if_slow_to_close(self) -> None:
        """TLS waits for the client to close too, so an idle client would hold up a drain."""
        if self._is_draining and self.scheme == "https" and self.transport.is_closing():
            self.loop.call_later(TLS_CLOSE_SECONDS, self.transport.abort)

    def _await_headers(self) -> None:
        if not self._deadline:
            self._deadline = self.loop.call_later(self.header_seconds, self.transport.abort)

    def _cancel_deadline(self) -> None:
        if self._deadline:
            self._deadline.cancel()
        self._deadline, self._header_bytes = None, 0
