"""The client. It parses as little as it can, since it shares the cores with what it measures."""

import asyncio
import json
import time
from typing import Any

import aiohttp

from benchmarks.peers import AUTHORIZATION
from tests.support.servers import CHAT, Server

HEADERS = AUTHORIZATION | {"content-type": "application/json"}


def send(
    server: Server, body: dict[str, Any], count: int = 1, at_once: int = 1
) -> list[tuple[float, bytes]]:
    """Each request's seconds and answer. Any failure raises."""
    data = json.dumps({"temperature": 0} | body).encode()

    async def client(session: aiohttp.ClientSession, requests: int) -> list[tuple[float, bytes]]:
        results = []
        for _ in range(requests):
            began = time.perf_counter()
            async with session.post(server.url + CHAT, data=data, headers=HEADERS) as response:
                answer = await response.read()
            if response.status != 200 or (
                body.get("stream") and not answer.rstrip().endswith(b"[DONE]")
            ):
                raise RuntimeError(
                    f"{server.log.name} answered {response.status}: {answer[-300:]!r}"
                )
            results.append((time.perf_counter() - began, answer))
        return results

    async def run() -> list[tuple[float, bytes]]:
        # llama-server may close a connection after a stream without saying so, so
        # nobody reuses any.
        connector = aiohttp.TCPConnector(limit=0, force_close=True)
        async with aiohttp.ClientSession(
            connector=connector, timeout=aiohttp.ClientTimeout(900)
        ) as session:
            clients = await asyncio.gather(
                *(client(session, count // at_once) for _ in range(at_once))
            )
        return [result for results in clients for result in results]

    return asyncio.run(run())


def usage_of(answer: bytes) -> dict[str, Any]:
    last = next(line for line in reversed(answer.split(b"\n")) if b'"completion_tokens"' in line)
    return dict(json.loads(last.removeprefix(b"data: "))["usage"])


def timed_stream(server: Server, body: dict[str, Any]) -> tuple[list[float], dict[str, Any]]:
    """The seconds from the request to each piece of text, and the usage."""
    body = body | {"stream": True, "stream_options": {"include_usage": True}}
    began = time.perf_counter()
    with server.http.stream("POST", CHAT, json=body, headers=HEADERS, timeout=900) as response:
        lines = [(time.perf_counter() - began, line) for line in response.iter_lines() if line]
    if response.status_code != 200 or not lines[-1][1].endswith("[DONE]"):
        raise RuntimeError(f"{server.log.name} answered {response.status_code}: {lines[-1:]}")
    events = [(at, json.loads(line[6:])) for at, line in lines if line.startswith("data: {")]
    deltas = [(at, choice["delta"]) for at, event in events for choice in event["choices"]]
    return [at for at, delta in deltas if delta.get("content")], events[-1][1]["usage"]
