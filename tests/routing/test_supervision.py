"""Real workers die, freeze and are reconfigured, and requests still end well."""

import signal
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.support.cases import summary
from tests.support.servers import (
    CHAT,
    HELLO,
    GatewayServer,
    free_port,
    llama_server,
    scripted,
    sse,
    wait_until,
    write_ini,
)

PLAIN = "Qwen-Qwen2.5-7B-Instruct"
REPLY = " ".join(f"word{number}" for number in range(40))


@pytest.fixture
def model(tmp_path):
    return scripted(tmp_path, "a", REPLY, PLAIN)


def workers(gateway):
    return gateway.http.get("/admin/workers").json()["workers"]


def loaded_pids(gateway):
    return [worker["pid"] for worker in workers(gateway) if worker["state"] == "loaded"]


def outcome(response):
    if response.status_code != 200:
        return response.json()["error"]["code"]
    if response.text.startswith("data:") and "error" in (last := sse(response.text)[-1]):
        return last["error"]["code"]
    return "whole" if summary(response)["content"] == REPLY else "cut"


def test_kills_a_freeze_and_edits_under_load_leak_nothing(tmp_path, model):
    preset = write_ini(tmp_path, {"a": {"model": model, "parallel": 2}})
    outcomes, done = Counter(), threading.Event()
    with GatewayServer(preset, "--hang-seconds", "2") as gateway, ThreadPoolExecutor(6) as threads:

        def client(stream):
            while not done.is_set():
                outcomes[outcome(gateway.chat("a", stream=stream))] += 1

        def after_an_answer_by_a_new_worker(old):
            (pid,) = wait_until(lambda: [pid for pid in loaded_pids(gateway) if pid != old])
            before = outcomes["whole"]
            wait_until(lambda: outcomes["whole"] > before + 6)
            return pid

        gateway.chat("a")
        process = psutil.Process(gateway.process.pid)
        descriptors, pid = process.num_fds(), None
        clients = [threads.submit(client, number % 2 == 0) for number in range(6)]
        try:
            for number in (signal.SIGKILL, signal.SIGKILL, signal.SIGKILL, signal.SIGSTOP):
                psutil.Process(pid := after_an_answer_by_a_new_worker(pid)).send_signal(number)
            pid = after_an_answer_by_a_new_worker(pid)
            write_ini(tmp_path, {"a": {"model": model, "parallel": 3}})
            after_an_answer_by_a_new_worker(pid)
        finally:
            done.set()
        assert [future.result() for future in clients] and outcomes.keys() <= {
            "whole",
            "worker_lost",
        }
        wait_until(
            lambda: [(w["busy"], w["queued"], w["slots"]) for w in workers(gateway)] == [(0, 0, 3)]
        )
        assert len(gateway.workers()) == 1 and "SIGKILL:\n" in gateway.log.read_text()
        # A second sandbox child holds two pipes.
        wait_until(lambda: process.num_fds() <= descriptors + 4 and len(process.children()) <= 4)


def test_attached_workers_are_dropped_and_taken_back(tmp_path, model):
    port = free_port()
    with llama_server(model) as steady:
        preset = write_ini(tmp_path, {"a": {"url": f"http://127.0.0.1:{port}, {steady.url}"}})
        with GatewayServer(preset, "--hang-seconds", "1") as gateway:
            for _ in range(2):
                assert [outcome(gateway.chat("a")) for _ in range(3)] == ["whole"] * 3
                with llama_server(model, port=port):
                    wait_until(
                        lambda: [worker["state"] for worker in workers(gateway)] == ["loaded"] * 2
                    )
            wait_until(lambda: workers(gateway)[0]["error"])


def test_edits_apply_live_and_restart_only_what_changed(tmp_path, model):
    endless = scripted(tmp_path, "e", "on and on we go ", PLAIN, loop=True)
    sections = {"a": {"model": model}, "e": {"stop-loops": "false", "model": endless}}
    with GatewayServer(preset := write_ini(tmp_path, sections)) as gateway:
        gateway.chat("a")
        body = {
            "model": "e",
            "messages": HELLO,
            "temperature": 0,
            "stream": True,
            "max_tokens": 500,
        }
        with gateway.http.stream("POST", CHAT, json=body) as response:
            lines = response.iter_lines()
            next(lines)
            before = loaded_pids(gateway)
            answering = psutil.Process(before[1])
            answering.suspend()
            write_ini(
                tmp_path,
                {
                    "new": sections["a"],
                    "a": sections["a"] | {"n-predict": 2},
                    "e": sections["e"] | {"ctx-size": 512},
                },
            )
            gateway.process.send_signal(signal.SIGHUP)
            wait_until(lambda: "new" in gateway.models())
            answering.resume()
            assert [line for line in lines if line][-1] == "data: [DONE]"
        assert gateway.chat("a").json()["usage"]["completion_tokens"] == 2
        after = wait_until(
            lambda: len(pids := loaded_pids(gateway)) == 2 and before[1] not in pids and pids
        )
        assert after[0] == before[0] and gateway.models()["e"]["context_length"] == 512

        preset.write_text(preset.read_text().replace("n-predict", "n-predikt"))
        wait_until(
            lambda: "n-predikt" in (gateway.http.get("/v1/models").json().get("reload_error") or "")
        )
        assert gateway.chat("a").json()["usage"]["completion_tokens"] == 2
