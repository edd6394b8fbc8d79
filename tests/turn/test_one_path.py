"""Every route that needs a worker has the same defaults, fallbacks and checks."""

import json

import pytest

from backends.workers.connection import Connection
from tests.support import lab
from tests.support.in_process import app_client
from tests.support.servers import CHAT, HELLO, scripted, sse, wait_until, write_ini

YES = {"const": "yes"}


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    folder = tmp_path_factory.mktemp("path")
    model = scripted(folder, "b", "Hm.\n</think>\n\nFrom b.")
    slow = folder / "slow"
    slow.write_text(
        '#!/bin/sh\ncase "$*" in *--port*) sleep 0.2; exit 1;; esac\n'
        f'exec {lab.llama_server()} "$@"\n'
    )
    slow.chmod(0o755)
    sections = {
        "b": {"model": model},
        "quiet": {"model": model, "reasoning-format": "hidden"},
        "gone": {"url": "http://127.0.0.1:1", "fallback": "b"},
        "slow": {"model": model, "binary": slow, "fallback": "quiet"},
    }
    with app_client(write_ini(folder, sections), keep_alive_seconds=0.02) as running:
        yield running


@pytest.fixture
def sent(monkeypatch):
    bodies, stream = [], Connection.stream

    def recording(self, path, body):
        bodies.append(body)
        return stream(self, path, body)

    monkeypatch.setattr(Connection, "stream", recording)
    return bodies


@pytest.mark.parametrize(
    "route", [CHAT, "/v1/messages/count_tokens", "/apply-template", "/tokenize", "/completion"]
)
def test_every_route_falls_back(client, route):
    body = {"model": "gone", "messages": HELLO, "content": "a", "prompt": "a", "max_tokens": 9}
    assert client.post(route, json=body).status_code == 200


def test_after_a_heartbeat_the_stream_names_the_model_that_answers(client):
    text = client.post(CHAT, json={"model": "slow", "messages": HELLO, "stream": True}).text
    assert text.startswith(":\n\n")
    assert {chunk["model"] for chunk in sse(text)} == {"quiet"}
    assert "reasoning" not in text, "the format is that of the preset that answers"


@pytest.mark.parametrize(
    ("route", "body"),
    [
        ("/tokenize", {"content": 5}),
        ("/tokenize", {"content": [{"a": 1}]}),
        ("/detokenize", {"tokens": "text"}),
        ("/detokenize", {"tokens": [10**8]}),
    ],
)
def test_a_clients_mistake_is_no_bad_gateway(client, route, body):
    answer = client.post(route, json={"model": "b"} | body)
    assert answer.status_code == 400, answer.text


def test_our_reasoning_formats_do_not_reach_the_worker(client, sent):
    assert client.post("/completion", json={"model": "quiet", "prompt": "a"}).status_code == 200
    assert [body["reasoning_format"] for body in sent] == ["none"]


def test_a_raw_prompt_gets_our_grammar_and_validation(client, sent):
    body = {"model": "b", "prompt": "a", "raw": True, "stream": False}
    answer = client.post("/api/generate", json=body | {"format": YES}).json()
    assert json.loads(answer["response"]) == "yes"
    assert "grammar" in sent[0] and "json_schema" not in sent[0]
    refused = client.post("/api/generate", json=body | {"format": YES, "options": {"stop": ["s"]}})
    assert (refused.status_code, refused.json()["path"]) == (422, "$")


def test_an_edit_of_models_max_applies(tmp_path):
    def write(most):
        return write_ini(tmp_path, {"*": {"models-max": most}, "a": {"url": "http://127.0.0.1:1"}})

    with app_client(write(3)) as client:
        assert client.get("/props").json()["max_instances"] == 3
        write(1)
        wait_until(lambda: client.get("/props").json()["max_instances"] == 1)
        write("many")
        wait_until(lambda: "whole number" in client.get("/models").json().get("reload_error", ""))
        assert client.get("/props").json()["max_instances"] == 1
