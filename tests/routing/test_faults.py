"""A request that crashes a real worker, and workers that only look healthy."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import lab
from tests.support.servers import (
    GatewayServer,
    llama_server,
    scripted,
    wait_until,
    write_ini,
)
from tests.support.streams import Meddler, content_of, streamed_with_a_break, text_of

TEMPLATE = "Qwen-Qwen2.5-7B-Instruct"
ROUND = "abcdefghijklmnopqrst"
# Build 9222 aborts on a lazy grammar that rejects its own trigger.
DEADLY = {
    "prompt": "Go",
    "grammar": 'root ::= "x"',
    "grammar_lazy": True,
    "grammar_triggers": [{"type": 2, "value": "abc"}],
    "n_predict": 5,
}


def test_a_request_that_kills_a_worker_twice_is_refused_and_hurts_nobody(tmp_path):
    model = scripted(tmp_path, "m", ROUND, TEMPLATE, loop=True)
    preset = write_ini(tmp_path, {"m": {"model": model, "stop-loops": "false"}})
    env = {"GGML_NO_BACKTRACE": "1"}  # Otherwise each crash runs gdb, which takes seconds.
    with (
        GatewayServer(preset, build=lab.CONDA_BUILD, env=env) as gateway,
        ThreadPoolExecutor(1) as thread,
    ):

        def losses_from_deadly_request():
            before = gateway.log.read_text().count("lost m:")
            response = gateway.http.post("/completion", json=DEADLY)
            assert response.status_code == 400
            assert response.json()["error"]["code"] == "request_crashes_worker"
            return gateway.log.read_text().count("lost m:") - before

        sent = []

        def send():
            sent.append(thread.submit(losses_from_deadly_request))

        chunks = streamed_with_a_break(gateway, "m", 2, send, max_tokens=1000)
        assert content_of(chunks) == ROUND * 200
        assert [sent[0].result(), losses_from_deadly_request()] == [2, 0]
        assert text_of(gateway.chat("m", max_tokens=5)) == ROUND
        gateway.process.send_signal(signal.SIGHUP)
        wait_until(losses_from_deadly_request)
        # A POST to /upstream is sent only once, so here the client makes the second try.
        body = DEADLY | {"seed": 1}
        passed_on = [gateway.http.post("/upstream/m/completion", json=body) for _ in range(3)]
        assert [passed_on[0].status_code, passed_on[-1].status_code] == [502, 400]
        assert gateway.http.get("/upstream/m/props").status_code == 200


@pytest.mark.parametrize("message", ["Compute error.", "decode() failed: vk::DeviceLostError"])
def test_a_worker_that_cannot_compute_gives_way_to_the_fallback(tmp_path, message):
    failure = b'data: {"error": {"code": 500, "message": "%s"}}\n\n' % message.encode()
    with llama_server(scripted(tmp_path, "a", "From a.", TEMPLATE)) as real, Meddler(real) as gpu:
        spare = scripted(tmp_path, "b", "From b.", TEMPLATE)
        sections = {"a": {"url": gpu.url, "fallback": "b"}, "b": {"model": spare}}
        with GatewayServer(write_ini(tmp_path, sections)) as gateway:
            gpu.meddle = lambda path, events: [failure]
            assert [text_of(gateway.chat("a")) for _ in range(2)] == ["From b."] * 2
            assert message in gateway.log.read_text()
            gpu.meddle = lambda path, events: events
            wait_until(lambda: text_of(gateway.chat("a")) == "From a.")


def test_pings_do_not_hide_a_stall(tmp_path):
    def only_pings(path, events):
        while True:
            time.sleep(0.05)
            yield b":\n\n"

    with llama_server(scripted(tmp_path, "a", "From a.", TEMPLATE)) as real, Meddler(real) as hung:
        preset = write_ini(tmp_path, {"a": {"url": hung.url}})
        with GatewayServer(preset, "--stall-seconds", 1) as gateway:
            hung.meddle = only_pings
            assert "silent" in gateway.chat("a").json()["error"]["message"]
