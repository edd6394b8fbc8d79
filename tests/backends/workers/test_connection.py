"""What a call does when its worker is silent, gone or behind a login."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from backends.errors import WorkerLost, WorkerRefused, WorkerStalled
from backends.workers.connection import Connection
from tests.support.servers import free_port


def answer(status, body):
    return b"HTTP/1.1 %d X\r\nContent-Length: %d\r\n\r\n%s" % (status, len(body), body)


@asynccontextmanager
async def worker(reply=b"", login="", key=None, stall_seconds=60):
    """A connection, and a queue of each request's head followed by `None` when its socket ends."""
    seen = asyncio.Queue()

    async def serve(reader, writer):
        seen.put_nowait(await reader.readuntil(b"\r\n\r\n"))
        writer.write(reply)
        await reader.read()
        writer.close()
        seen.put_nowait(None)

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        port = server.sockets[0].getsockname()[1]
        connection = Connection(f"http://{login}127.0.0.1:{port}/v1", key, stall_seconds)
        try:
            yield connection, seen
        finally:
            await connection.close()


@pytest.mark.parametrize(
    ("login", "key", "header"), [("", "k", b"Bearer k"), ("a:b@", None, b"Basic YTpi")]
)
def test_each_call_has_its_own_socket_and_takes_no_proxy(monkeypatch, login, key, header):
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv("no_proxy", "")

    async def run():
        async with worker(answer(200, b"[1]"), login, key) as (connection, seen):
            for _ in range(2):
                assert await connection.call("/props") == [1]
                head = await seen.get()
                assert head.startswith(b"GET /props ")
                assert header in head
                assert await seen.get() is None

    asyncio.run(run())


@pytest.mark.parametrize(
    ("reply", "error", "message"),
    [
        (answer(503, b'{"error": {"message": "Loading"}}'), WorkerRefused, "Loading"),
        (answer(200, b"<html>"), WorkerLost, "failed"),
        (answer(200, b"[1]")[:-1], WorkerStalled, "silent"),
        (b"", WorkerStalled, "silent"),
    ],
)
def test_a_failed_call_has_its_type(reply, error, message):
    async def run():
        stall_seconds = 0.05 if error is WorkerStalled else 60
        async with worker(reply, stall_seconds=stall_seconds) as (connection, _):
            with pytest.raises(error, match=message):
                await connection.call("/tokenize", {})

    asyncio.run(run())


def test_closing_ends_a_waiting_call_and_refuses_the_next():
    async def run():
        async with worker() as (connection, seen):
            waiting = asyncio.create_task(connection.call("/props"))
            await seen.get()
            await connection.close()
            for call in (waiting, connection.call("/props")):
                with pytest.raises(WorkerLost, match="stopped"):
                    await call
            assert await seen.get() is None

    asyncio.run(run())


def test_a_cancelled_call_frees_the_worker():
    async def run():
        async with worker() as (connection, seen):
            waiting = asyncio.create_task(connection.call("/props"))
            await seen.get()
            waiting.cancel()
            with pytest.raises(asyncio.CancelledError):
                await waiting
            assert await seen.get() is None

    asyncio.run(run())
