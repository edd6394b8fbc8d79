"""Requests that kill a worker, workers that only look healthy, and files that change."""

import os
import shlex
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from gguf import GGML_QUANT_SIZES

from backends.errors import BackendError
from backends.gguf import whole
from gateway.presets.load import load_catalog
from tests.support import lab
from tests.support.servers import (
    GatewayServer,
    llama_server,
    scripted,
    wait_until,
    write_ini,
)
from tests.support.streams import Meddler, streamed_with_a_break, text_of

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
    preset = write_ini(
        tmp_path,
        {
            "m": {
                "model": scripted(tmp_path, "m", ROUND, TEMPLATE, loop=True),
                "stop-loops": "false",
            }
        },
    )
    with GatewayServer(preset, build="9222") as gateway, ThreadPoolExecutor(1) as thread:

        def deadly(seed):
            response = gateway.http.post("/completion", json=DEADLY | {"seed": seed})
            return response.status_code, response.json()["error"]["code"]

        bystander = thread.submit(gateway.chat, "m", stream=True, max_tokens=4000)
        wait_until(lambda: gateway.metric("worker_busy_slots"))
        # Three different ones make six crashes, which is more than a crash loop.
        assert {deadly(seed) for seed in range(3)} == {(400, "request_crashes_worker")}
        assert text_of(bystander.result()) == ROUND * 800
        assert text_of(gateway.chat("m", max_tokens=5)) == ROUND
        loads = gateway.metric("worker_loads_total")
        assert deadly(0) == (400, "request_crashes_worker")
        assert gateway.metric("worker_loads_total") == loads == 7
        # A POST to /upstream is sent only once, so here the client makes the second try.
        passed_on = [gateway.http.post("/upstream/m/completion", json=DEADLY) for _ in range(3)]
        assert [passed_on[0].status_code, passed_on[-1].status_code] == [502, 400]
        assert gateway.http.get("/upstream/m/props").status_code == 200


def test_a_blamed_request_is_tried_again_after_any_reload(tmp_path):
    model = scripted(tmp_path, "m", ROUND, TEMPLATE)
    preset = write_ini(tmp_path, {"m": {"model": model}})
    with GatewayServer(preset, build="9222") as gateway:

        def reaches_a_worker():
            before = gateway.log.read_text().count("lost m:")
            assert gateway.http.post("/completion", json=DEADLY).status_code == 400
            is_tried = gateway.log.read_text().count("lost m:") > before
            wait_until(gateway.loaded)
            return is_tried

        def command(name):
            gateway.http.post(f"/models/{name}", json={"model": "m", "wait": True})

        assert [reaches_a_worker(), reaches_a_worker()] == [True, False]
        for reload in (
            lambda: command("unload"),
            lambda: command("load"),
            lambda: os.replace(scripted(tmp_path, "new", ROUND, TEMPLATE), model),
        ):
            reload()
            assert [reaches_a_worker(), reaches_a_worker()] == [True, False]
        gateway.process.send_signal(signal.SIGHUP)
        wait_until(reaches_a_worker)
        write_ini(tmp_path, {"m": {"model": model, "temp": 0.5}})
        wait_until(reaches_a_worker)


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


def started(model):
    return {"model": model}


def commanded(model):
    words = [lab.llama_server(), "-m", model, "-c", 8192, "-t", 1]
    return {"cmd": shlex.join(map(str, words)) + " --port ${PORT}"}


@pytest.mark.parametrize("kind", [started, commanded])
@pytest.mark.parametrize("replace", [shutil.copyfile, os.replace])
def test_a_changed_file_is_loaded_again(tmp_path, replace, kind):
    model = scripted(tmp_path, "m", "The old model.", TEMPLATE)
    with GatewayServer(write_ini(tmp_path, {"m": kind(model)})) as gateway:
        assert text_of(gateway.chat("m")) == "The old model."
        replace(scripted(tmp_path, "new", "A new and quite different one.", TEMPLATE), model)
        assert text_of(gateway.chat("m")) == "A new and quite different one."
        assert gateway.metric("worker_restarts_total") == 0


@pytest.mark.parametrize("kind", [started, commanded])
def test_a_stream_outlasts_whatever_leaves_its_weights_alone(tmp_path, kind):
    model = scripted(tmp_path, "m", ROUND, TEMPLATE, loop=True)
    changes = [
        model.touch,
        lambda: model.chmod(0o600),
        lambda: os.link(model, tmp_path / "backup"),
        lambda: os.replace(scripted(tmp_path, "new", "Another.", TEMPLATE), model),
    ]
    preset = write_ini(tmp_path, {"m": kind(model) | {"stop-loops": "false"}})
    with GatewayServer(preset) as gateway:
        for change in changes:
            chunks = streamed_with_a_break(gateway, "m", 2, change, max_tokens=2000)
            said = [choice["delta"].get("content") for each in chunks for choice in each["choices"]]
            assert "".join(filter(None, said)) == ROUND * 400
            assert gateway.metric("worker_loads_total") == 1
        assert text_of(gateway.chat("m")) == "Another."


def test_an_edited_template_applies_to_the_next_request_and_ends_no_stream(tmp_path):
    template = tmp_path / "own.jinja"
    template.write_text("Old: {{ messages[0].content }}")
    model = scripted(tmp_path, "m", ROUND, TEMPLATE, loop=True)
    section = {"model": model, "chat-template-file": template, "stop-loops": "false"}
    with GatewayServer(write_ini(tmp_path, {"m": section})) as gateway:

        def edit():
            template.write_text("New: {{ messages[0].content }}")

        chunks = streamed_with_a_break(gateway, "m", 2, edit, max_tokens=2000)
        assert not [chunk for chunk in chunks if "error" in chunk]
        body = {"model": "m", "messages": [{"role": "user", "content": "Go."}]}
        assert gateway.http.post("/apply-template", json=body).json()["prompt"] == "New: Go."


def test_a_stream_whose_file_is_written_over_ends_in_an_error(tmp_path):
    model = scripted(tmp_path, "m", ROUND, TEMPLATE, loop=True)

    def scramble():
        with model.open("r+b") as file:
            file.seek(model.stat().st_size // 2)
            file.write(np.random.default_rng(0).random(2000, np.float32).tobytes())

    with GatewayServer(
        write_ini(tmp_path, {"m": {"model": model, "stop-loops": "false"}})
    ) as gateway:
        chunks = streamed_with_a_break(gateway, "m", 2, scramble)
    assert "m.gguf was written over" in chunks[-1]["error"]["message"]


def test_a_truncated_file_evicts_nothing(tmp_path):
    good, cut = (scripted(tmp_path, name, "Hello there.", TEMPLATE) for name in "ab")
    os.truncate(cut, cut.stat().st_size - 100)
    preset = write_ini(tmp_path, {"good": {"model": good}, "cut": {"model": cut}})
    with GatewayServer(preset, "--models-max", 1) as gateway:
        gateway.chat("good")
        assert "truncated" in gateway.chat("cut").json()["error"]["message"]
        assert gateway.loaded() == {"good"}


def test_a_file_that_is_cut_anywhere_is_not_whole(tmp_path):
    model = scripted(tmp_path, "m", "Hello there.", TEMPLATE)
    whole.require_whole(str(model))
    for size in [*range(model.stat().st_size - 1, 0, -997), 0]:
        os.truncate(model, size)
        os.utime(model, (0, 0))
        with pytest.raises(BackendError, match="not a usable GGUF"):
            whole.require_whole(str(model))


def test_block_sizes_are_ggmls():
    assert {kind: GGML_QUANT_SIZES[kind] for kind in whole._BLOCKS} == whole._BLOCKS


@pytest.mark.parametrize(
    ("section", "asked", "is_found"),
    [
        ("qwen2.5:0.5b", "qwen2.5:1.5b", False),
        ("qwen2.5:0.5b", "qwen2.5:5b", False),
        ("qwen2.5:0.5b-instruct-q4_K_M", "qwen2.5:7b-instruct-q4_K_M", False),
        ("llama3:8b-instruct", "llama3:70b-instruct", False),
        ("llama3:text-q4_0", "llama3:instruct-q4_0", False),
        ("a/b:UD-Q4_K_XL", "a/b:Q4_K_XL", True),
        ("a/b:Q4_K_XL", "a/b:ud-q4_k_xl", True),
        ("a/b:b-7B.Q8_0", "a/b:Q8_0", True),
        ("m.gguf", "m", True),
    ],
)
def test_only_a_quantisation_tag_is_shortened(tmp_path, section, asked, is_found):
    (tmp_path / "m.ini").write_text(f"[{section}]\nhf = a/b\n")
    assert (load_catalog(tmp_path / "m.ini").find(asked) is not None) is is_found
