"""Starts that are slow, lose their port or meet too new a model, and what is asked of a worker."""

import asyncio
import sys
import time

import pytest

from backends.errors import BackendError
from backends.placement.plan import plan
from backends.spec import WorkerSpec
from backends.workers import started
from backends.workers.attached import AttachedWorker
from backends.workers.launching import is_error
from backends.workers.log import Log
from tests.support import servers
from tests.support.cache import cache
from tests.support.servers import GatewayServer, scripted, write_ini

TEMPLATE = "Qwen-Qwen2.5-7B-Instruct"
WITH_BOS = "tokenizer.ggml.add_bos_token=bool:true"
# It answers a few times that it loads, without a line of log, and then becomes the real server.
SLOW = """\
import http.server, os, sys
class Loading(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(503)
        self.end_headers()
        self.wfile.write(b'{{"error": {{"message": "Loading model"}}}}')
    def log_message(self, *args):
        pass
if "--port" in sys.argv:
    with http.server.HTTPServer(("127.0.0.1", int(sys.argv[-1])), Loading) as server:
        for _ in range(6):
            server.handle_request()
os.execv({real!r}, [{real!r}, *sys.argv[1:]])
"""


class Clock:
    ahead = 0

    def monotonic(self):
        return time.monotonic() + self.ahead


@pytest.fixture
def model(tmp_path):
    return scripted(tmp_path, "a", "Hello.", TEMPLATE)


def start(program, model, options=None, **fields):
    spec = WorkerSpec(
        "a", {"model": str(model), "ctx-size": "512", "threads": "1"} | (options or {}), **fields
    )
    return asyncio.run(
        lived(
            started.StartedWorker,
            spec,
            plan(cache(), spec, str(program), spec.options),
            Log(),
            None,
            30,
        )
    )


async def lived(kind, *arguments):
    worker = kind(*arguments)
    try:
        await worker.start()
    finally:
        await worker.stop(force=True)
    return worker


@pytest.mark.parametrize("options", [{}, {"log-disable": "true"}])
def test_a_lost_port_is_replaced_and_its_holder_ignored(
    llama_server, model, tmp_path, monkeypatch, options
):
    with servers.llama_server(scripted(tmp_path, "other", "No.", TEMPLATE)) as other:
        ports, free_port = [other.port] * 2, started.free_port
        monkeypatch.setattr(started, "free_port", lambda: ports.pop() if ports else free_port())
        assert start(llama_server, model, options).props.raw["model_path"] == str(model)
        assert ports == []


def test_a_load_lasts_while_the_worker_says_that_it_loads(
    llama_server, model, tmp_path, monkeypatch
):
    binary = tmp_path / "slow"
    binary.write_text(f"#!{sys.executable}\n" + SLOW.format(real=str(llama_server)))
    binary.chmod(0o755)
    real = started.Props.ask

    async def ask(connection):
        try:
            return await real(connection)
        except started.WorkerRefused:
            clock.ahead += started.SILENT_LOAD_SECONDS / 3
            raise

    monkeypatch.setattr(started, "time", clock := Clock())
    monkeypatch.setattr(started.Props, "ask", ask)
    assert start(binary, model).props.context_size == 512
    assert clock.ahead >= 2 * started.SILENT_LOAD_SECONDS


def test_a_load_with_no_sign_of_life_is_stopped(llama_server, model, tmp_path, monkeypatch):
    binary = tmp_path / "hung"
    binary.write_text(
        f'#!/bin/sh\ncase "$*" in *--port*) exec sleep 600;; esac\nexec {llama_server} "$@"\n'
    )
    binary.chmod(0o755)
    monkeypatch.setattr(started, "SILENT_LOAD_SECONDS", 0.1)
    with pytest.raises(BackendError, match="silent"):
        start(binary, model)


@pytest.mark.parametrize(
    ("own", "advice"), [(False, "To get a newer one"), (True, "the preset's `binary`")]
)
def test_an_unknown_architecture_asks_for_a_newer_build(llama_server, model, own, advice):
    model.write_bytes(model.read_bytes().replace(b"llama", b"novel"))
    with pytest.raises(BackendError, match=f"too old.*{advice}.*install --build latest"):
        start(llama_server, model, binary=str(llama_server) if own else None)


def test_a_word_in_a_path_or_in_information_is_no_error():
    assert not is_error("srv load_model: loading model '/models/unknown/a.gguf'")
    assert not is_error("0.00.013.707 I common_params_fit_impl: cannot meet free memory target")
    assert is_error("0.00.099.133 E llama_model_load: error loading model '/models/a.gguf'")


def test_a_mended_template_is_tried_again(llama_server, model, tmp_path):
    template = tmp_path / "own.jinja"
    options = {"jinja": "true", "chat-template-file": str(template)}
    template.write_text("{% for message in messages %}")
    assert not start(llama_server, model, options).can_chat
    template.write_text("{% for message in messages %}{{ message.content }}{% endfor %}")
    assert start(llama_server, model, options).can_chat


def test_the_worker_says_whether_it_adds_bos(llama_server, model):
    assert not start(llama_server, model).info.add_bos
    infos = [start(llama_server, model, {"override-kv": WITH_BOS}).info]
    with servers.llama_server(model, "--override-kv", WITH_BOS) as remote:
        for options in ({}, {"model": "/elsewhere.gguf"}):
            infos.append(
                asyncio.run(lived(AttachedWorker, WorkerSpec("a", options), remote.url, 30)).info
            )
    assert [(info.add_bos, info.bos) for info in infos] == [(True, "<s>")] * 3


def test_values_that_newer_builds_refuse(model, tmp_path):
    keys = {
        "repeat-last-n": -1,
        "dry-penalty-last-n": -1,
        "dry-sequence-breaker": "none",
        "dry-multiplier": 0.01,
    }
    with servers.llama_server(model) as remote:
        sections = {
            "near": {"model": model, "mmap": "false", "mlock": "true"} | keys,
            "far": {"url": remote.url} | keys,
            "forwarded": {"url": remote.url, "dialect": "worker"} | keys,
        }
        with GatewayServer(write_ini(tmp_path, sections)) as gateway:
            for name in sections:
                assert (
                    gateway.chat(name, n_keep=-2).json()["choices"][0]["message"]["content"]
                    == "Hello."
                )
                answer = gateway.http.post(
                    "/completion", json={"model": name, "prompt": "x", "n_predict": 1}
                ).json()
                used = answer["generation_settings"]
                assert (used["repeat_last_n"], used["dry_penalty_last_n"]) == (8192, 8192)
                assert used["dry_sequence_breakers"] == [""]
            assert "left out" not in gateway.log.read_text()


def test_a_draft_model_is_used_without_a_spec_type(tmp_path):
    model = scripted(tmp_path, "a", "The draft says the very same words.")
    with GatewayServer(
        write_ini(tmp_path, {"a": {"model": model, "model-draft": model}})
    ) as gateway:
        assert gateway.chat("a", enable_thinking=False).json()["timings"]["draft_n"] > 0


def test_a_built_in_template_is_applied_and_is_not_itself_the_prompt(tmp_path, model):
    preset = write_ini(tmp_path, {"a": {"model": model, "chat-template": "gemma"}})
    with GatewayServer(preset) as gateway:
        answer = gateway.http.post("/apply-template", json={"messages": servers.HELLO}).json()
        assert answer["prompt"] == "<start_of_turn>user\nGo.<end_of_turn>\n<start_of_turn>model\n"
        assert gateway.chat("a").json()["choices"][0]["message"]["content"] == "Hello."
