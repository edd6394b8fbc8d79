"""Inputs whose cost a client controls, under a memory cap and beside another client's stream."""

import asyncio
import contextlib
import json
import resource
import socket
import threading
from collections import Counter

import psutil
import pytest

from gateway.prompt.template import jinja
from tests.support import lab
from tests.support.servers import (
    CHAT,
    GATEWAY,
    HELLO,
    GatewayServer,
    Server,
    scripted,
    wait_until,
    write_ini,
)
from tests.support.streams import text_of

pytestmark = pytest.mark.slow

TEMPLATE = "Qwen-Qwen2.5-7B-Instruct"
GEMMA = "google-gemma-4-31B-it"
ROUND = "abcdefghijklmnopqrst"
CALL = '<tool_call>\n{"name": "f", "arguments": {"a": 1}}\n</tool_call>'
MEMORY_CAP = 1 << 30
MOST_LOOP_SECONDS = 2.5
"""Of the event loop's own CPU, which does not grow when other programs have the cores."""


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    folder = tmp_path_factory.mktemp("costly")
    sections = {
        "endless": {"model": scripted(folder, "endless", ROUND, TEMPLATE, loop=True)},
        "json": {"model": scripted(folder, "json", '{"a": 1}', TEMPLATE)},
        "call": {"model": scripted(folder, "call", CALL, TEMPLATE), "ctx-size": 131072},
        "gemma": {"model": scripted(folder, "gemma", "Hello there.", GEMMA)},
    }
    with GatewayServer(write_ini(folder, sections), "--slow-client-seconds", 3) as server:
        for model in sections:
            server.chat(model, max_tokens=1)
        # Only the soft limit, which the sandbox's children replace with their own.
        cap = (MEMORY_CAP, resource.RLIM_INFINITY)
        psutil.Process(server.process.pid).rlimit(resource.RLIMIT_DATA, cap)
        yield server


def beside_a_stream(gateway, path, body):
    process, done, texts = psutil.Process(gateway.process.pid), threading.Event(), []

    def loop_seconds():
        return next(each.user_time for each in process.threads() if each.id == process.pid)

    def listen():
        while not texts or not done.wait(0.2):
            texts.append(text_of(gateway.chat("endless", stream=True, max_tokens=100)))

    content = body if isinstance(body, bytes) else json.dumps(body)
    listener, before = threading.Thread(target=listen), loop_seconds()
    listener.start()
    try:
        response = gateway.http.post(path, content=content)
    finally:
        done.set()
        listener.join()
    assert loop_seconds() - before < MOST_LOOP_SECONDS
    assert set(texts) == {ROUND * 20}
    return response


def doubling(levels=40):
    twice = {f"d{n}": {"allOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(levels)}
    return {"$ref": "#/$defs/d0", "$defs": twice | {f"d{levels}": {"type": "object"}}}


def anchors(count=2000):
    return {
        "type": "object",
        "properties": {f"p{n}": {"items": {"$ref": f"#a{n}"}} for n in range(count)} | {"a": {}},
        "$defs": {f"d{n}": {"$anchor": f"a{n}", "type": "integer"} for n in range(count)},
    }


def chat(model="json", **fields):
    return {"model": model, "messages": HELLO, "temperature": 0} | fields


def with_tool(schema):
    return chat(
        "call", tools=[{"type": "function", "function": {"name": "f", "parameters": schema}}]
    )


def agent_history(turns):
    call = {"id": "c", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    turn = [
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "content": "ok"},
    ]
    return [*HELLO, *turn * turns]


def parts(count):
    return chat(messages=[{"role": "user", "content": [{"type": "text", "text": "a"}] * count}])


def with_padding(text):
    """In a field that no model reads."""
    return json.dumps(chat()).encode()[:-1] + b', "user": "' + text + b'"}'


INPUTS = {
    "many keys": (lambda: chat(own={"in": dict.fromkeys(map(str, range(40_000)), 0)}), 400, "keys"),
    "many biases": (lambda: chat(logit_bias=dict.fromkeys(map(str, range(200_000)), 0)), 200, ""),
    "mirostat": (lambda: chat(mirostat=3), 400, "mirostat"),
    "top_k": (lambda: chat(top_k=2**40), 400, "top_k"),
    "window": (lambda: chat(repeat_last_n=2**31 - 1), 200, "choices"),
    "grammar": (lambda: chat(grammar="root ::= <[999999]>"), 400, "999999"),
    "quoted grammar": (lambda: chat(grammar='root ::= "<[999999]>"'), 200, "<[999999]>"),
    "doubling schema": (lambda: chat(json_schema=doubling()), 400, "rules to one value"),
    "doubling tool": (lambda: with_tool(doubling()), 200, "tool_calls"),
    "anchors": (lambda: chat(json_schema=anchors(), max_tokens=1), 200, "choices"),
    "surrogate": (lambda: with_padding(rb"\\" * 30_000_000 + rb"\ud83d"), 200, "choices"),
    "commas": (lambda: with_padding(b",[{" * 2_000_000), 200, "choices"),
    "a million parts": (lambda: parts(1_000_000), 413, "objects and arrays"),
    "many parts": (lambda: parts(190_000), 400, "context_length_exceeded"),
    "history": (lambda: chat("gemma", messages=agent_history(5000)), 400, "context_length"),
}


@pytest.mark.parametrize("name", INPUTS)
def test_a_costly_chat_stalls_nobody(gateway, name):
    body, status, words = INPUTS[name]
    response = beside_a_stream(gateway, CHAT, body())
    assert (response.status_code, words in response.text) == (status, True), response.text[:300]
    assert gateway.metric("worker_restarts_total") == 0


def test_a_large_answer_of_the_tokenizer_is_only_passed_on(gateway):
    body = {"model": "json", "content": "ab " * 1_000_000, "with_pieces": True}
    assert beside_a_stream(gateway, "/tokenize", body).content.count(b"piece") == 3_000_000


@pytest.mark.parametrize("sent", [b"", b"POST /v1/chat/completions HTTP/1.1\r\nHost: x"])
def test_a_connection_that_never_finishes_its_headers_is_dropped(gateway, sent):
    with socket.create_connection(("127.0.0.1", gateway.port), timeout=30) as client:
        client.sendall(sent)
        with contextlib.suppress(ConnectionResetError):
            assert client.recv(1) == b""


def test_gemmas_work_grows_as_its_history_does_and_its_prompt_is_the_same(monkeypatch):
    source, looks = lab.template(GEMMA), Counter()
    looked_up = jinja.Environment.getattr

    def counted(environment, value, name):
        looks[turns] += 1
        return looked_up(environment, value, name)

    monkeypatch.setattr(jinja.Environment, "getattr", counted)
    for turns in (20, 200):
        variables = {"messages": agent_history(turns), "add_generation_prompt": True}
        prompt = jinja.render(source, variables)
    assert looks[200] < 11 * looks[20]
    assert prompt == jinja.ENVIRONMENT.from_string(source).render(variables)


async def crowd(port, count):
    body = json.dumps(chat()).encode()
    head = f"POST {CHAT} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n"

    async def ask():
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)
        answer = await reader.read()
        writer.close()
        return int(answer.split()[1]), b"too_many_connections" in answer

    return Counter(await asyncio.gather(*(ask() for _ in range(count))))


@pytest.mark.parametrize("limit", ["-Sn", "-n"])
def test_a_crowd_beyond_the_limit_on_open_files_is_served_or_cleanly_refused(tmp_path, limit):
    model = scripted(tmp_path, "json", "Hello there.", TEMPLATE)
    preset = write_ini(tmp_path, {"json": {"model": model}})
    serve = [GATEWAY, "serve", "--models-preset", preset, "--port", "{port}"]
    argv = ["sh", "-c", f'ulimit {limit} 256; exec "$@"', "sh", *serve]
    env = {"LLAMA_GATEWAY_LLAMA_SERVER": lab.llama_server(), "LLAMA_GATEWAY_SLOT_CACHE_MIB": "0"}
    with Server(argv, tmp_path / "log", env) as gateway:
        answers = asyncio.run(crowd(gateway.port, 400))
        wait_until(lambda: gateway.chat("json").status_code == 200)
    if limit == "-Sn":
        assert answers == {(200, False): 400}
    else:
        assert answers.keys() == {(200, False), (503, True)}
