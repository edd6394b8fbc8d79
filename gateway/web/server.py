"""uvicorn, set up for long streams, a limit on connections and a clean drain."""

import asyncio
import contextlib
import gc
import resource
import signal
import socket
import ssl
from typing import cast

import click
import uvicorn
from litestar import Litestar

from gateway.settings import Settings
from gateway.web.connections import ClientProtocol

BACKLOG = 4096
FILE_LIMITS = (1 << 20, 10_240)
"""The limits on open files to ask for, best first. macOS allows only the second."""
CLIENTS_SHARE = 0.75
"""The share of open files for clients. The rest are for workers, child processes and models."""
REFUSED_AT_ONCE = 32
"""Connections over the limit that are accepted to be sent a 503. More wait in the backlog."""
PAUSE_SECONDS = 0.01


class Server(uvicorn.Server):
    """Accepts connections itself, because uvicorn's own loop cannot pause.

    In a burst, that loop uses up the open files. Clients are then dropped with no answer, and the
    requests that were accepted cannot connect to a worker.
    """

    def __init__(
        self,
        config: uvicorn.Config,
        listener: socket.socket,
        settings: Settings,
        tls: ssl.SSLContext | None,
    ) -> None:
        super().__init__(config)
        self._listener = listener
        self._tls = tls
        self._header_seconds = settings.slow_client_seconds
        self._max_connections = max(int(_raise_file_limit() * CLIENTS_SHARE) - REFUSED_AT_ONCE, 1)
        self._handshakes: set[asyncio.Task[None]] = set()

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        self._listener.setblocking(False)
        self._listener.listen(BACKLOG)
        await super().startup([])
        self._accepting = asyncio.create_task(self._accept())

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        cast(Litestar, self.config.app).state.draining.set()
        self._accepting.cancel()
        await asyncio.wait([self._accepting])
        await super().shutdown([self._listener])

    def _free_connections(self) -> int:
        return self._max_connections - len(self.server_state.connections) - len(self._handshakes)

    async def _accept(self) -> None:
        while True:
            while self._free_connections() <= -REFUSED_AT_ONCE:
                await asyncio.sleep(PAUSE_SECONDS)
            try:
                client, _ = await asyncio.get_running_loop().sock_accept(self._listener)
            except OSError:
                await asyncio.sleep(PAUSE_SECONDS)
                continue
            task = asyncio.create_task(self._connect(client, self._free_connections() <= 0))
            self._handshakes.add(task)
            task.add_done_callback(self._handshakes.discard)

    async def _connect(self, client: socket.socket, is_over_limit: bool) -> None:
        protocol = ClientProtocol(self.config, self.server_state, self.lifespan.state)
        protocol.header_seconds, protocol.is_over_limit = self._header_seconds, is_over_limit
        tls_seconds = self._header_seconds if self._tls else None
        with contextlib.suppress(OSError):
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            await asyncio.get_running_loop().connect_accepted_socket(
                lambda: protocol,
                client,
                ssl=self._tls,
                ssl_handshake_timeout=tls_seconds,
                ssl_shutdown_timeout=tls_seconds,
            )


def _raise_file_limit() -> int:
    """Raises the soft limit on open files as far as is allowed, and returns it."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for limit in FILE_LIMITS:
        wanted = limit if hard == resource.RLIM_INFINITY else min(limit, hard)
        if 0 <= soft < wanted:
            with contextlib.suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
                soft = wanted
    return FILE_LIMITS[0] if soft == resource.RLIM_INFINITY else soft


def bind(host: str, port: int) -> socket.socket:
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((host, port))
    except OSError as error:
        raise click.ClickException(
            f"cannot listen on {host}:{port}: {error.strerror}. Choose another --host or --port."
        ) from error
    return listener


def run(
    app: Litestar, listener: socket.socket, settings: Settings, tls: ssl.SSLContext | None
) -> None:
    config = uvicorn.Config(
        app,
        interface="asgi3",
        http=ClientProtocol,
        lifespan="on",
        ws="none",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=75,
        timeout_graceful_shutdown=settings.drain_seconds,
    )
    # After a clean drain uvicorn raises the signal again, which would look like a crash.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: None)
    # Otherwise each full collection walks the objects made at the start, and stalls every stream
    # for about 60 ms on an EPYC core.
    gc.freeze()
    Server(config, listener, settings, tls).run()
