"""Takes clients' connections as far as open files allow, and drops those that send no request."""

import asyncio
import contextlib
import resource
import socket
import ssl
from collections.abc import Callable
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from gateway.web.context import ABORT, SURPLUS

MOST_FILES = (1 << 20, 10_240)
"""What to ask for where the hard limit is higher. macOS allows only the second."""
CLIENTS_SHARE = 0.75
"""Of the open files. The rest are for workers, child processes and model files."""
SURPLUS_CONNECTIONS = 32
"""So many at a time are taken only to be refused. Others wait in the kernel for their turn."""
MAX_HEADER_BYTES = 1 << 20
PAUSE_SECONDS = 0.01
GOODBYE_SECONDS = 1


def raise_file_limit() -> int:
    """Returns the number of clients' connections that can be served."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for most in MOST_FILES:
        wanted = most if hard == resource.RLIM_INFINITY else min(most, hard)
        if 0 <= soft < wanted:
            with contextlib.suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
                soft = wanted
    files = MOST_FILES[0] if soft == resource.RLIM_INFINITY else soft
    return max(int(files * CLIENTS_SHARE) - SURPLUS_CONNECTIONS, 1)


class ClientProtocol(HttpToolsProtocol):
    """Owns one connection's deadline for its headers."""

    header_seconds: float
    is_surplus = False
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
        scope[ABORT], scope[SURPLUS] = self.transport.abort, self.is_surplus

    def on_headers_complete(self) -> None:
        self._cancel_deadline()
        self._in_body = True
        super().on_headers_complete()
        if self.is_surplus and self.cycle:
            self.cycle.keep_alive = False

    def on_message_complete(self) -> None:
        self._in_body = False
        super().on_message_complete()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        self._limit_goodbye()

    def shutdown(self) -> None:
        self._is_draining = True
        if not self.transport.is_closing():
            super().shutdown()
        self._limit_goodbye()

    def _limit_goodbye(self) -> None:
        """TLS waits for the client to close too. An idle one never does, and would hold a drain."""
        if self._is_draining and self.scheme == "https" and self.transport.is_closing():
            self.loop.call_later(GOODBYE_SECONDS, self.transport.abort)

    def _await_headers(self) -> None:
        if not self._deadline:
            self._deadline = self.loop.call_later(self.header_seconds, self.transport.abort)

    def _cancel_deadline(self) -> None:
        if self._deadline:
            self._deadline.cancel()
        self._deadline, self._header_bytes = None, 0


async def accept(
    listener: socket.socket,
    new_protocol: Callable[[], ClientProtocol],
    count_open: Callable[[], int],
    most_served: int,
    tls: ssl.SSLContext | None,
) -> None:
    """The event loop's own server would take connections until no file was left for a worker."""
    loop = asyncio.get_running_loop()
    opening: set[asyncio.Task[None]] = set()

    async def attach(client: socket.socket, protocol: ClientProtocol) -> None:
        with contextlib.suppress(OSError):
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            # A client in its handshake is in `opening`, so it counts against the limit.
            seconds = protocol.header_seconds if tls else None
            await loop.connect_accepted_socket(
                lambda: protocol,
                client,
                ssl=tls,
                ssl_handshake_timeout=seconds,
                ssl_shutdown_timeout=seconds,
            )

    while True:
        while count_open() + len(opening) >= most_served + SURPLUS_CONNECTIONS:
            await asyncio.sleep(PAUSE_SECONDS)
        try:
            client, _ = await loop.sock_accept(listener)
        except OSError:
            await asyncio.sleep(PAUSE_SECONDS)
            continue
        protocol = new_protocol()
        protocol.is_surplus = count_open() + len(opening) >= most_served
        task = asyncio.create_task(attach(client, protocol))
        opening.add(task)
        task.add_done_callback(opening.discard)
