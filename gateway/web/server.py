"""uvicorn, set up for long streams and a clean drain."""

import asyncio
import gc
import signal
import socket
import ssl
from typing import cast

import click
import uvicorn
from litestar import Litestar

from gateway.settings import Settings
from gateway.web.connections import ClientProtocol, accept, raise_file_limit

BACKLOG = 4096


class Server(uvicorn.Server):
    """Owns the listener, from which it takes connections itself."""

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
        self._most_served = raise_file_limit()

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        self._listener.setblocking(False)
        self._listener.listen(BACKLOG)
        await super().startup([])
        connections = self.server_state.connections
        self._accepting = asyncio.create_task(
            accept(
                self._listener,
                self._protocol,
                lambda: len(connections),
                self._most_served,
                self._tls,
            )
        )

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        cast(Litestar, self.config.app).state.draining.set()
        self._accepting.cancel()
        await asyncio.wait([self._accepting])
        await super().shutdown([self._listener])

    def _protocol(self) -> ClientProtocol:
        protocol = ClientProtocol(self.config, self.server_state, self.lifespan.state)
        protocol.header_seconds = self._header_seconds
        return protocol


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
    # What exists by now lives for good, and would be walked by every full collection.
    gc.freeze()
    Server(config, listener, settings, tls).run()
