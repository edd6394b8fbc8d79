"""Workers start, share, stop and fail as promised."""

import json
import signal
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection

import psutil
import pytest

from tests.support.servers import (
    CHAT,
    HELLO,
    GatewayServer,
    execute,
    llama_server,
    scripted,
    sse,
    wait_until,
    write_ini,
)

ENDLESS = {"model": "endless", "messages": HELLO, "temperature": 0, "stream": True}


@pytest.fixture
def preset(tmp_path):
    sections = {
        name: {"model": scripted(tmp_path, name, f"Hm.\n</think>\n\nI am model {name}.")}
        for name in "abc"
    }
    endless = scripted(
        tmp_path, "endless", "on and on we go ", "Qwen-Qwen2.5-7B-Instruct", loop=True
    )
    (tmp_path / "bad.gguf").write_bytes(b"not a model, just text")
    more = {
        "a-quick": {"model": sections["a"]["model"], "reasoning": "off"},
        "endless": {"stop-loops": "false", "model": endless, "ctx-size": 131072},
        "bad": {"model": tmp_path / "bad.gguf"},
    }
    return write_ini(tmp_path, sections | more)


def gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_profiles_and_concurrent_requests_share_one_start(preset):
    with GatewayServer(preset) as gateway, ThreadPoolExecutor(10) as threads:
        assert gateway.workers() == []
        answers = [response.json() for response in threads.map(gateway.chat, ["a", "a-quick"] * 5)]
        assert len(gateway.workers()) == 1 and gateway.log.read_text().count("loading a") == 1
    sizes = [answer["usage"]["prompt_tokens"] for answer in answers]
    assert [quick - thinking for thinking, quick in zip(sizes[::2], sizes[1::2], strict=True)] == [
        len("\n</think>\n\n")
    ] * 5


def test_the_least_recently_used_worker_is_evicted(preset):
    with GatewayServer(preset, "--models-max", "2") as gateway:
        for name in "abac":
            assert (
                gateway.chat(name).json()["choices"][0]["message"]["content"]
                == f"I am model {name}."
            )
        assert gateway.loaded() == {"a", "a-quick", "c"} and len(gateway.workers()) == 2


def test_a_failed_start_gives_the_cause(preset):
    with GatewayServer(preset) as gateway:
        response = gateway.chat("bad", stream=True)
        assert response.status_code == 502 and "gguf" in response.json()["error"]["message"].lower()
        assert gateway.models()["bad"]["status"]["failed"] and gateway.chat("a").status_code == 200


def test_a_disconnect_stops_the_generation(preset):
    with GatewayServer(preset) as gateway:
        with gateway.http.stream("POST", CHAT, json=ENDLESS) as response:
            next(response.iter_lines())
        wait_until(lambda: gateway.metric("worker_busy_slots") == 0)
        client = HTTPConnection("127.0.0.1", gateway.port)
        client.request("POST", CHAT, json.dumps(ENDLESS | {"stream": False}))
        wait_until(lambda: gateway.metric("worker_busy_slots") == 1)
        client.close()
        wait_until(lambda: gateway.metric("requests_total", outcome="cancelled") == 2)
        # The only slot is free again, long before 131,072 tokens could have been made.
        assert gateway.chat("endless", max_tokens=3).json()["usage"]["completion_tokens"] == 3


def test_a_stream_that_breaks_twice_ends_with_an_error_and_the_worker_comes_back(preset):
    with GatewayServer(preset) as gateway:
        with gateway.http.stream("POST", CHAT, json=ENDLESS) as response:
            lines = response.iter_lines()
            next(lines)
            gateway.workers()[0].kill()
            wait_until(lambda: gateway.metric("worker_restarts_total"))
            wait_until(lambda: gateway.metric("worker_busy_slots"))
            gateway.workers()[0].kill()
            text = "\n".join(lines)
        assert sse(text)[-1]["error"]["code"] == "worker_lost" and "[DONE]" not in text
        wait_until(lambda: gateway.chat("endless", max_tokens=1).status_code == 200)


def test_sigterm_drains_and_stops_the_workers(preset):
    with GatewayServer(preset, start=execute) as gateway:
        with gateway.http.stream("POST", CHAT, json=ENDLESS | {"max_tokens": 1000}) as response:
            lines = response.iter_lines()
            next(lines)
            workers = gateway.workers()
            gateway.process.terminate()
            assert [line for line in lines if line][-1] == "data: [DONE]"
        assert gateway.process.wait(30) == 0 and all(map(gone, workers))


def test_no_worker_survives_sigkill(preset):
    with GatewayServer(preset, start=execute) as gateway:
        gateway.chat("a")
        children = psutil.Process(gateway.process.pid).children(recursive=True)
        gateway.process.send_signal(signal.SIGKILL)
        assert children and wait_until(lambda: all(map(gone, children)))


def test_attaching_startup_loads_keys_and_shared_flags(tmp_path):
    model = scripted(tmp_path, "far", "Hm.\n</think>\n\nFrom afar.")
    with llama_server(model, env={"LLAMA_API_KEY": "inner"}) as remote:
        sections = {
            "far": {"url": remote.url, "api-key": "inner"},
            "near": {"model": model, "load-on-startup": "true"},
        }
        with GatewayServer(
            write_ini(tmp_path, sections), "--api-key", "outer", "--", "-c", "1024"
        ) as gateway:
            assert gateway.chat("far").status_code == 401
            gateway.http.headers["authorization"] = "Bearer outer"
            wait_until(lambda: "curl " in gateway.log.read_text())
            assert (
                gateway.loaded() == {"near"} and gateway.models()["near"]["context_length"] == 1024
            )
            assert gateway.chat("far").json()["choices"][0]["message"]["content"] == "From afar."
            assert len(gateway.workers()) == 1
