"""What may have had an effect or a price is not sent again, and SDKs are told when not to retry."""

import asyncio
from contextlib import asynccontextmanager, nullcontext, suppress
from types import SimpleNamespace

import httpx
import pytest

from backends.errors import WorkerUnreached
from backends.workers.connection import Connection
from gateway.chat.errors import ALREADY_SENT, GatewayError
from gateway.observe.trace import Trace
from gateway.web.context import CONTEXT
from gateway.web.peer_proxy import PeerProxy, PeerRequest
from tests.support.openai_server import SAYS_HELLO, OpenAIServer, delta
from tests.support.ports import free_port
from tests.support.servers import CHAT, HELLO, GatewayServer, write_ini

POSTS = {
    "/upstream/hosted/v1/jobs": {"json": {}},
    "/upstream/vllm/v1/jobs": {"json": {}},
    "/v1/audio/speech": {"json": {"model": "backed", "input": "Hi"}},
    "/v1/audio/transcriptions": {"data": {"model": "vllm"}, "files": {"file": b"RIFF"}},
    CHAT: {"json": {"model": "hosted", "messages": HELLO}},
    "/v1/completions": {"json": {"model": "hosted", "prompt": "1"}},
    "/v1/embeddings": {"json": {"model": "hosted", "input": "1"}},
}


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    folder = tmp_path_factory.mktemp("once")
    hosted, vllm = OpenAIServer([{"id": "m"}]), OpenAIServer([{"id": "m", "owned_by": "vllm"}])
    (folder / "broken.gguf").write_text("no model")
    sections = {
        "hosted": {"url": hosted.url},
        "vllm": {"url": vllm.url},
        "backed": {"extends": "hosted", "fallback": "vllm"},
        "missing": {"model": folder / "missing.gguf"},
        "broken": {"model": folder / "broken.gguf"},
        "away": {"url": f"http://127.0.0.1:{free_port()}"},
    }
    with hosted, vllm, GatewayServer(write_ini(folder, sections), "--admin-key", "k") as gateway:
        gateway.http.headers["x-api-key"] = "k"
        for name in ("hosted", "vllm"):
            gateway.chat(name).raise_for_status()
        yield SimpleNamespace(gateway=gateway, hosted=hosted, vllm=vllm)


@pytest.fixture
def stack(running):
    for server in (running.hosted, running.vllm):
        server.hangs_up, server.posts, server.answer = False, 0, lambda body: SAYS_HELLO
    return running


@pytest.mark.parametrize("route", POSTS)
def test_a_post_is_sent_once_when_the_server_hangs_up(stack, route):
    stack.hosted.hangs_up = stack.vllm.hangs_up = True
    answer = stack.gateway.http.post(route, **POSTS[route])
    assert (answer.status_code, stack.hosted.posts + stack.vllm.posts) == (502, 1)
    assert ALREADY_SENT in answer.headers


def test_a_chat_is_sent_again_only_to_a_free_server_or_a_fallback(stack):
    stack.hosted.hangs_up = True
    assert stack.gateway.chat("backed").json()["model"] == "vllm"
    assert (stack.hosted.posts, stack.vllm.posts) == (1, 1)
    stack.vllm.hangs_up, stack.vllm.posts = True, 0
    assert (stack.gateway.chat("vllm").status_code, stack.vllm.posts) == (502, 2)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("said", [[], [delta(reasoning="Hm.")]])
def test_an_empty_reply_is_asked_for_once(stack, said, stream):
    stack.hosted.answer = lambda body: [*said, delta("stop")]
    answer = stack.gateway.chat("hosted", stream=stream)
    assert '"finish_reason":"stop"' in answer.text and stack.hosted.posts == 1


def test_a_broken_schema_is_paid_for_once(stack):
    wanted = {"type": "json_object"}
    assert stack.gateway.chat("hosted", response_format=wanted).status_code == 422
    assert stack.gateway.chat("vllm", response_format=wanted).status_code == 422
    assert (stack.hosted.posts, stack.vllm.posts) == (1, 2)


def test_a_refused_connection_is_known_not_to_have_arrived():
    async def run():
        connection = Connection(f"http://127.0.0.1:{free_port()}", None, 60)
        with pytest.raises(WorkerUnreached):
            await connection.call("/x", {})
        with pytest.raises(WorkerUnreached):
            await anext(connection.stream("/x", {}))
        await connection.close()

    asyncio.run(run())


def test_only_a_permanent_error_says_not_to_retry(stack):
    def advice(model):
        answer = stack.gateway.chat(model)
        assert answer.is_error
        return answer.headers.get("x-should-retry")

    assert [advice(name) for name in ("missing", "broken", "unknown")] == ["false"] * 3
    assert advice("away") is None
    for status, expected in [(401, "false"), (429, None), (500, None), (503, None)]:
        stack.hosted.answer = lambda body, status=status: (status, {"error": "No."})
        assert advice("hosted") == expected


@pytest.mark.parametrize(
    ("once", "first_node", "asked"),
    [
        (True, httpx.ReadError("hung up"), 1),
        (True, httpx.ConnectError("refused"), 2),
        (False, httpx.ReadError("hung up"), 2),
        (False, httpx.Response(502, headers={ALREADY_SENT: "true"}), 1),
        (False, httpx.Response(502), 2),
    ],
)
def test_a_second_node_gets_only_what_may_be_repeated(once, first_node, asked):
    answers = [first_node, httpx.Response(200)]

    @asynccontextmanager
    async def opened(node, request):
        if isinstance(answer := answers.pop(0), Exception):
            raise answer
        yield answer

    async def route(*_):
        return SimpleNamespace(model="m", nodes=[SimpleNamespace(url=name) for name in "ab"])

    async def nothing(*_):
        pass

    peers = SimpleNamespace(note_failure=lambda url: None)
    proxy = PeerProxy(SimpleNamespace(route=route, remember=nothing, peers=peers), 60)
    proxy._open, proxy._watching = opened, lambda url: nullcontext()
    scope = {CONTEXT: SimpleNamespace(trace=Trace(), headers={}, caller=None)}
    output = SimpleNamespace(started=False, whole=nothing)
    with suppress(GatewayError):
        asyncio.run(proxy.forward(PeerRequest(scope, b"", "m", None, once), output))
    assert 2 - len(answers) == asked
