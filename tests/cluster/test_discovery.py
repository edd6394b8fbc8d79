"""Replicas come and go with the addresses of a name."""

import asyncio
import socket
from contextlib import ExitStack

import pytest

from backends.spec import WorkerSpec
from gateway.chat.errors import GatewayError
from gateway.presets.values import urls
from gateway.routing import discovery
from gateway.routing.factory import WorkerFactory
from gateway.routing.pool import Pool
from gateway.routing.ticket import Ticket
from gateway.settings import Settings
from tests.support.servers import free_port, llama_server, scripted, wait_until


def test_a_preset_takes_a_name_only_over_http():
    assert urls("dns+http://pods:8080/v1") == ("dns+http://pods:8080",)
    with pytest.raises(ValueError):
        urls("dns+https://pods")


def test_replicas_follow_the_name(tmp_path, monkeypatch):
    model, port = scripted(tmp_path, "a", "Hello.", "Qwen-Qwen2.5-7B-Instruct"), free_port()
    spec, records, real = (
        WorkerSpec("a", urls=(f"dns+http://pods.test:{port}",)),
        [],
        socket.getaddrinfo,
    )
    failed_lookups = []

    def resolver(host, *args, **options):
        if host != "pods.test":
            return real(host, *args, **options)
        if records == ["broken"]:
            failed_lookups.append(host)
        if records in ([], ["broken"]):
            raise socket.gaierror(socket.EAI_AGAIN if records else socket.EAI_NONAME, "no")
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", (address, port)) for address in records]

    monkeypatch.setattr(socket, "getaddrinfo", resolver)
    monkeypatch.setattr(discovery, "RESOLVE_SECONDS", 0.05)

    async def scenario():
        pool = Pool(Settings(), WorkerFactory(Settings()), lambda *_: None)
        pool.configure([spec])
        deployment = pool.find(spec)

        async def serving(*addresses):
            records[:] = addresses
            expected = {f"http://{address}:{port}" for address in addresses}
            await pool.until(
                lambda: (
                    {replica.url for replica in deployment.replicas if replica.ready} == expected
                )
            )

        with pytest.raises(GatewayError, match="resolves to no address"):
            await pool.load(spec)
        records[:] = ["127.0.0.1"]
        async with pool.lease(spec, Ticket()) as first:
            await serving("127.0.0.1", "127.0.0.2")
            async with pool.lease(spec, Ticket()) as second:
                assert second is not first
            await serving("127.0.0.2")
            assert await first.connection.call("/health"), "a request outlasts its replica's record"
        await pool.until(lambda: len(deployment.replicas) == 1)
        records[:] = ["broken"]
        # The second lookup shows that the first has been acted on.
        await asyncio.to_thread(wait_until, lambda: len(failed_lookups) >= 2)
        async with pool.lease(spec, Ticket()) as worker:
            assert worker is second
        await serving()
        with pytest.raises(GatewayError, match="resolves to no address"):
            await pool.load(spec)
        await serving("127.0.0.1", "127.0.0.2")
        await pool.close()

    with ExitStack() as servers:
        for host in ("127.0.0.1", "127.0.0.2"):
            server = llama_server(model, "--host", host, port=port)
            server.http.base_url = f"http://{host}:{port}"
            servers.enter_context(server)
        asyncio.run(asyncio.wait_for(scenario(), 60))
