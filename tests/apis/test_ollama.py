"""Ollama's API, through its SDK."""

import json
import math
import subprocess
import time

import ollama
import pytest

from benchmarks.peers import OLLAMA_VERSION
from gateway.apis.ollama.context import MARK, unpacked
from gateway.apis.ollama.keep_alive import seconds_of
from tests.support.servers import HELLO, GatewayServer, scripted, wait_until, write_ini
from tests.support.tools import conda_tool

REPLY = "Hm.\n</think>\n\nHello there."
INFILL = ("<|im_start|>", "<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>")
KEYS = "ops: {key: secret-ops, admin: true}\nteam: {key: secret-team, models: [talk]}\n"


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ollama")
    (folder / "keys.yaml").write_text(KEYS)
    presets = {
        "talk": {"model": scripted(folder, "talk-Q4_K_M", REPLY), "ctx-size": 4096, "temp": 0},
        "pinned": {"model": scripted(folder, "pinned", REPLY, control=INFILL), "pin": "true"},
        "unused": {"model": scripted(folder, "unused", REPLY), "ctx-size": 4096, "parallel": 2},
    }
    with GatewayServer(write_ini(folder, presets), "--keys-file", folder / "keys.yaml") as server:
        server.http.headers["authorization"] = "Bearer secret-ops"
        yield server


def client(gateway, who="ops"):
    return ollama.Client(gateway.url, headers={"authorization": f"Bearer secret-{who}"})


def test_chat_streams_by_default(gateway):
    response = gateway.http.post("/api/chat", json={"model": "talk:latest", "messages": HELLO})
    chunks = [json.loads(line) for line in response.text.splitlines()]
    assert "".join(chunk["message"]["content"] for chunk in chunks) == "Hello there."
    assert "".join(chunk["message"].get("thinking", "") for chunk in chunks).strip() == "Hm."
    assert [chunk["done"] for chunk in chunks] == [False] * (len(chunks) - 1) + [True]
    assert {chunk["model"] for chunk in chunks} == {"talk:latest"} and chunks[-1]["eval_count"]


def test_generate_with_and_without_the_template(gateway):
    answer = client(gateway).generate("talk", "Go.", system="Be brief.", think=True)
    assert (answer.thinking.strip(), answer.response, answer.done_reason) == (
        "Hm.",
        "Hello there.",
        "stop",
    )
    raw = list(client(gateway).generate("talk", "Go.", raw=True, stream=True))
    assert "".join(chunk.response for chunk in raw) == REPLY
    assert 0 < raw[-1].prompt_eval_count < answer.prompt_eval_count


def test_options_apply_and_never_reload(gateway):
    assert client(gateway).chat("talk", HELLO, options={"num_predict": 1}).done_reason == "length"
    workers = gateway.workers()
    assert (
        client(gateway)
        .chat("talk", HELLO, options={"stop": [" there"], "num_ctx": 99})
        .message.content
        == "Hello"
    )
    assert gateway.workers() == workers and "num_ctx" in gateway.log.read_text()


def test_a_silent_stream_gets_whole_chunks(tmp_path):
    preset = write_ini(tmp_path, {"talk": {"model": scripted(tmp_path, "talk", REPLY), "temp": 0}})
    with GatewayServer(preset, "--keep-alive-seconds", "0.01") as server:
        chunks = list(client(server).chat("talk", HELLO, stream=True))
    assert (chunks[0].message.content, chunks[0].message.thinking, chunks[0].done) == (
        "",
        None,
        False,
    )
    assert "".join(chunk.message.content for chunk in chunks) == "Hello there."


def test_listings_load_nothing_and_follow_the_key(gateway):
    shown = client(gateway).show("unused:latest")
    assert shown.modelinfo[f"{shown.modelinfo['general.architecture']}.context_length"] == 2048
    assert shown.capabilities == ["completion", "tools", "thinking"]
    assert gateway.http.post("/api/show", json={"name": "unused"}).status_code == 200
    assert len(client(gateway).list().models) == 3 and "unused" not in gateway.loaded()
    (model,) = client(gateway, "team").list().models
    assert (model.model, model.details.quantization_level) == (
        "talk:latest",
        "Q4_K_M",
    ) and model.size
    with pytest.raises(ollama.ResponseError, match="may not use"):
        client(gateway, "team").show("unused")


def test_what_clients_check_before_they_begin(gateway):
    assert gateway.http.head("/", headers={"authorization": ""}).status_code == 200
    version = gateway.http.get("/api/version").json()["version"]
    assert tuple(map(int, version.split("."))) >= (0, 13, 4)
    assert client(gateway).pull("talk:latest").status == "success"
    assert ".Suffix" in client(gateway).show("pinned").template
    assert ".Suffix" not in client(gateway).show("talk").template


def test_a_whole_number_may_be_written_as_a_float(gateway):
    options = {"top_k": 40.0, "num_predict": 2.0, "seed": 7.0, "repeat_last_n": -1.0}
    body = {"model": "talk", "messages": HELLO, "options": options, "stream": False}
    assert gateway.http.post("/api/chat", json=body).json()["eval_count"] == 2


def test_ollamas_own_command_lists_and_runs_a_model(tmp_path):
    program = conda_tool(f"ollama =={OLLAMA_VERSION} cpu*", "ollama")
    preset = write_ini(tmp_path, {"talk": {"model": scripted(tmp_path, "talk", REPLY), "temp": 0}})
    with GatewayServer(preset) as server:

        def run(*words):
            env = {"HOME": str(tmp_path), "OLLAMA_HOST": server.url}
            return subprocess.check_output(
                [program, *words], env=env, stdin=subprocess.DEVNULL, text=True
            )

        assert "talk" in run("list")
        assert "Hello there." in run("run", "talk:latest", "Go.")
        assert "talk" in run("ps") and "8192" in run("show", "talk")
        run("stop", "talk")
        wait_until(lambda: not server.loaded())


def test_keep_alive_is_for_admins_to_shorten_and_pins_hold(gateway):
    ops, team = client(gateway), client(gateway, "team")
    assert (
        ops.chat("pinned").done_reason
        == team.generate("talk", keep_alive="1h").done_reason
        == "load"
    )
    (running,) = team.ps().models
    assert running.expires_at.timestamp() == pytest.approx(time.time() + 3600, abs=30)
    assert (running.context_length, running.size_vram) == (4096, 0)
    team.generate("talk", keep_alive=0)
    team.chat("talk", HELLO, keep_alive="1ns")
    ops.chat("pinned", HELLO, keep_alive=0)
    assert gateway.loaded() == {"talk", "pinned"}
    assert ops.generate("talk", keep_alive=0).done_reason == "unload"
    assert gateway.loaded() == {"pinned"}
    ops.chat("talk", HELLO)
    assert "talk" in gateway.loaded()
    ops.chat("talk", HELLO, keep_alive="200ms")
    wait_until(lambda: gateway.loaded() == {"pinned"})


@pytest.mark.parametrize(
    ("sent", "seconds"),
    [("1h30m", 5400), ("5ms", 0.005), ("0", 0), (-1, math.inf), ("-1m", math.inf)],
)
def test_durations(sent, seconds):
    assert seconds_of(sent) == seconds


@pytest.mark.parametrize(
    ("route", "body", "named"),
    [
        ("chat", {"messages": [{"content": "a"}]}, "role"),
        ("chat", {"messages": HELLO, "options": {"top_k": "a"}}, "options.top_k"),
        ("chat", {"messages": HELLO, "options": {"top_k": 1.5}}, "options.top_k"),
        ("chat", {"messages": HELLO, "format": "xml"}, "format"),
        ("chat", {"messages": HELLO, "keep_alive": "soon"}, "keep_alive"),
        ("generate", {"prompt": "a", "images": ["!"]}, "image"),
        ("generate", {"prompt": "a", "template": "{{ .Prompt }}"}, "template"),
        ("embed", {"input": [1]}, "input"),
        ("push", {}, "/api/push"),
    ],
)
def test_a_bad_request_is_named(gateway, route, body, named):
    response = gateway.http.post(f"/api/{route}", json={"model": "talk"} | body)
    assert response.status_code == 400 and named in response.json()["error"], response.text


@pytest.mark.parametrize("stream", [False, True])
def test_context_continues_a_conversation(gateway, stream):
    def generate(prompt, **more):
        answer = client(gateway).generate("talk", prompt, think=True, stream=stream, **more)
        return list(answer)[-1] if stream else answer

    first = generate("Héron 北?", system="Be brief.")
    assert all(0 <= number < 2**31 for number in first.context)
    history = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Héron 北?"},
        {"role": "assistant", "content": "Hello there."},
        {"role": "user", "content": "And?"},
    ]
    as_chat = client(gateway).chat("talk", history, think=True).prompt_eval_count
    for system in (None, "Be brief."):
        second = generate("And?", context=first.context, system=system)
        assert second.prompt_eval_count == as_chat
    assert [said.content for said in unpacked(second.context)] == [
        *(message["content"] for message in history),
        "Hello there.",
    ]
    assert generate("Go.", raw=True).context is None


@pytest.mark.parametrize(
    "context", [[1, 2, 3], [MARK, -1], [MARK, 2**40], [MARK, 0xFFFFFF], [MARK]]
)
def test_a_context_from_elsewhere_is_refused(gateway, context):
    with pytest.raises(ollama.ResponseError, match="another server"):
        client(gateway).generate("talk", "Go.", context=context)


def test_a_num_predict_of_zero_is_no_limit(gateway):
    answer = client(gateway).chat("talk", HELLO, options={"num_predict": 0})
    assert (answer.message.content, answer.done_reason) == ("Hello there.", "stop")
