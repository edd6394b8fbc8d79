"""Swapping, queueing, replicas and caches, on real workers."""

import random
import subprocess

import pytest

from tests.support import lab
from tests.support.servers import (
    CHAT,
    GATEWAY,
    HELLO,
    GatewayServer,
    scripted,
    wait_until,
    write_ini,
)

PLAIN = "Qwen-Qwen2.5-7B-Instruct"


@pytest.fixture
def models(tmp_path):
    return {
        name: {"model": scripted(tmp_path, name, f"I am model {name}.", PLAIN)} for name in "abcd"
    }


def workers(gateway):
    return gateway.http.get("/admin/workers").json()["workers"]


def cached_share(response):
    usage = response.json()["usage"]
    return usage["prompt_tokens_details"]["cached_tokens"] / usage["prompt_tokens"]


def test_conversations_stay_with_their_replica(tmp_path, models):
    sections = {
        "a": models["a"]
        | {"replicas": 2, "parallel": 4, "ctx-size": 16384, "slot-prompt-similarity": 0.5}
    }
    with GatewayServer(write_ini(tmp_path, sections), "--slot-cache-mib", "0") as gateway:
        gateway.chat("a")
        wait_until(lambda: [worker["state"] for worker in workers(gateway)] == ["loaded"] * 2)
        talks = [[{"role": "user", "content": f"{number} " * 500}] for number in range(8)]
        shares = []
        for turn in range(4):
            for talk in random.Random(turn).sample(talks, 8):
                shares.append(cached_share(gateway.chat("a", talk)))
                talk += [{"role": "assistant", "content": "I am model a."}, *HELLO]
        assert sum(share > 0.8 for share in shares[8:]) >= 0.9 * 24


def test_a_full_queue_is_refused_and_a_waiting_stream_is_kept_alive(tmp_path):
    endless = {
        "model": scripted(tmp_path, "e", "on and on we go ", PLAIN, loop=True),
        "parallel": 1,
        "ctx-size": 131072,
        "stop-loops": "false",
    }
    body = {"model": "e", "messages": HELLO, "temperature": 0, "stream": True}
    with (
        GatewayServer(
            write_ini(tmp_path, {"e": endless}), "--queue-max", "1", "--keep-alive-seconds", "0.1"
        ) as gateway,
        gateway.http.stream("POST", CHAT, json=body) as running,
    ):
        tokens = running.iter_lines()
        next(line for line in tokens if "on a" in line)
        with gateway.http.stream("POST", CHAT, json=body) as waiting:
            lines = waiting.iter_lines()
            assert ":" in (next(lines) for _ in range(5))
            refused = gateway.chat("e")
            assert refused.status_code == 429 and int(refused.headers["retry-after"]) > 0


def test_pins_sleep_and_fallbacks(tmp_path, models):
    (tmp_path / "bad.gguf").write_bytes(b"not a model at all")
    sections = {
        "a": models["a"] | {"pin": "true"},
        "b": models["b"] | {"sleep-idle-seconds": 0.3},
        "c": models["c"] | {"pin": "true"},
        "bad": {"model": tmp_path / "bad.gguf", "fallback": "gone"},
        "gone": {"model": tmp_path / "gone.gguf", "fallback": "a"},
    }
    with GatewayServer(write_ini(tmp_path, sections), "--models-max", "2") as gateway:
        answer = gateway.chat("bad").json()
        assert (answer["model"], answer["choices"][0]["message"]["content"]) == (
            "a",
            "I am model a.",
        )
        assert gateway.chat("b").status_code == 200
        wait_until(lambda: gateway.loaded() == {"a"})
        assert gateway.chat("c").status_code == 200
        assert gateway.chat("b").json()["error"]["code"] == "no_room"


def test_a_model_that_can_never_fit_evicts_nothing(tmp_path, models, smol_gguf):
    sections = {"a": models["a"], "huge": {"model": smol_gguf, "ctx-size": 1_000_000}}
    with GatewayServer(
        write_ini(tmp_path, sections), "--models-max", "1", "--memory-limit-mib", "2048"
    ) as gateway:
        gateway.chat("a")
        error = gateway.chat("huge").json()["error"]
        assert (
            error["code"] == "model_too_large"
            and "iB" in error["message"]
            and gateway.loaded() == {"a"}
        )


def test_after_running_out_of_memory_more_is_evicted_and_the_load_tried_again(tmp_path, models):
    script = tmp_path / "llama-server"
    script.write_text(
        f'#!/bin/sh\ncase "$*" in *--port*) if mkdir {tmp_path}/tried; then\n'
        'echo "ggml_backend_cuda_buffer_type_alloc_buffer: cudaMalloc failed: '
        'out of memory"; exit 1; fi; esac\n'
        f'exec {lab.llama_server()} "$@"\n'
    )
    script.chmod(0o755)
    with GatewayServer(
        write_ini(tmp_path, {"a": models["a"], "b": models["b"] | {"binary": script}})
    ) as gateway:
        assert [gateway.chat(name).status_code for name in "ab"] == [
            200,
            200,
        ] and gateway.loaded() == {"b"}


def test_the_routers_routes_and_the_commands(tmp_path, models):
    with GatewayServer(write_ini(tmp_path, models)) as gateway:
        http = gateway.http

        def command(*words):
            return subprocess.run(
                [GATEWAY, *words, "--url", gateway.url], capture_output=True, text=True, check=True
            ).stdout

        assert http.get("/props").json()["role"] == "router"
        assert http.get("/props?model=a&autoload=false").status_code == 400
        assert http.post("/models/load", json={"model": "a"}).json() == {"success": True}
        assert http.post("/models/load", json={"model": "a"}).status_code == 400
        assert http.get("/props?model=a").json()["total_slots"] == 4
        tokens = http.post("/tokenize", json={"model": "b", "content": "Hi"}).json()
        assert http.post("/detokenize", json=tokens | {"model": "b"}).json() == {"content": "Hi"}
        assert http.post("/models/unload", json={"model": "a"}).json() == {"success": True}
        assert http.post("/models/unload", json={"model": "a"}).status_code == 400
        command("load", "c")
        command("unload", "b")
        assert gateway.loaded() == {"c"} and "c       loaded" in command("ps")
        assert command("chat", "c", "Hello") == "I am model c.\n" and "c.gguf" in command(
            "logs", "c"
        )
