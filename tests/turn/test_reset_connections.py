"""A server that dies as it accepts a connection is lost in the ordinary way, for every caller."""

import asyncio
import socket
import struct
from contextlib import aclosing

import httpx
import pytest
import uvloop

from backends.errors import WorkerLost
from backends.workers.connection import Connection
from gateway.chat.errors import GatewayError
from gateway.turn import media
from gateway.web.peer_proxy import PeerProxy


async def call_worker(url):
    connection = Connection(url, None, 60)
    try:
        await connection.probe()
    finally:
        await connection.close()


async def call_peer(url):
    async with aclosing(PeerProxy(None, 60)._client) as client:
        await client.get(url)


class ResettingLoop(uvloop.Loop):
    """Has the server's reset arrive before the caller gets its connection, as a race can."""

    listener = None

    async def create_connection(self, *args, **kwargs):
        transport, protocol = await super().create_connection(*args, **kwargs)
        accepted, _ = self.listener.accept()
        accepted.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        accepted.close()
        while not transport.is_closing():
            await asyncio.sleep(0)
        await asyncio.sleep(0)  # The socket is closed on the loop's next turn.
        return transport, protocol


@pytest.mark.parametrize(
    ("call", "error"),
    [(call_worker, WorkerLost), (call_peer, httpx.TransportError), (media._fetch, GatewayError)],
)
def test_a_reset_during_the_connect_is_a_failed_connection(call, error):
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        asyncio.Runner(loop_factory=ResettingLoop) as runner,
    ):
        runner.get_loop().listener = listener
        with pytest.raises(error, match="reset"):
            runner.run(call(f"http://127.0.0.1:{listener.getsockname()[1]}"))
