"""Edits that cannot work leave a working model working, and files that arrive are served."""

import shlex
import signal

import pytest

from tests.support import lab
from tests.support.servers import GatewayServer, scripted, wait_until, write_ini
from tests.support.streams import text_of

pytestmark = pytest.mark.slow

TEMPLATE = "Qwen-Qwen2.5-7B-Instruct"


@pytest.fixture
def model(tmp_path):
    return scripted(tmp_path, "a", "From a.", TEMPLATE)


def reload_error(gateway):
    return gateway.http.get("/admin/workers").json()["reload_error"] or ""


def test_a_value_that_the_binary_refuses_does_not_even_restart_the_worker(tmp_path, model):
    with GatewayServer(write_ini(tmp_path, {"a": {"model": model}})) as gateway:
        gateway.chat("a")
        write_ini(tmp_path, {"a": {"model": model, "cache-type-k": "q8_o"}})
        error = wait_until(lambda: reload_error(gateway))
        assert "models.ini:6" in error and "q8_o" in error and "q8_0" in error
        assert text_of(gateway.chat("a")) == "From a."
        assert gateway.metric("worker_loads_total") == 1


@pytest.mark.parametrize("is_loaded", [True, False])
def test_settings_that_fail_only_in_a_load_are_undone(tmp_path, model, is_loaded):
    (junk := tmp_path / "junk.gguf").write_text("No model.")
    words = shlex.join([lab.llama_server(), "-m", str(model), "-c", "512"]) + " --port ${PORT}"
    edits = {
        "unknown buffer type": {"model": model, "override-tensor": "exps=CPUU"},
        "CUDA7": {"model": model, "device": "CUDA7"},
        # llama-server crashes on this one, and may do so before its log names the file.
        "llama-server": {"model": model, "lora": junk},
        "q8_o": {"cmd": f"{words} -ctk q8_o"},
    }
    with GatewayServer(write_ini(tmp_path, {"a": {"model": model}})) as gateway:
        gateway.chat("a")
        for number, (cause, section) in enumerate(edits.items()):
            if not is_loaded:
                gateway.http.post("/models/unload", json={"model": "a", "wait": True})
            write_ini(tmp_path, {"a": section, f"new{number}": {"model": model}})
            wait_until(lambda number=number: f"new{number}" in gateway.models())
            assert text_of(gateway.chat("a")) == "From a."
            assert "a keeps its earlier settings" in reload_error(gateway)
            assert cause in reload_error(gateway)
        write_ini(tmp_path, {"a": {"model": model, "ctx-size": 512}})
        wait_until(lambda: not reload_error(gateway))
        assert text_of(gateway.chat("a")) == "From a."
        assert gateway.models()["a"]["context_length"] == 512


def test_undone_settings_are_tried_again_on_sighup_and_when_their_file_changes(tmp_path, model):
    (other := tmp_path / "b.gguf").write_text("Not yet a model.")
    with GatewayServer(write_ini(tmp_path, {"a": {"model": model}})) as gateway:
        gateway.chat("a")
        write_ini(tmp_path, {"a": {"model": other}})
        wait_until(lambda: reload_error(gateway) and gateway.loaded())
        gateway.process.send_signal(signal.SIGHUP)
        wait_until(lambda: gateway.log.read_text().count("keeps its earlier settings") == 2)
        scripted(tmp_path, "b", "From b.", TEMPLATE)
        wait_until(lambda: text_of(gateway.chat("a")) == "From b.")
        assert not reload_error(gateway)


def test_a_file_that_arrives_is_served_with_no_edit(tmp_path):
    sections = {name: {"model": tmp_path / f"{name}.gguf"} for name in ("asked", "eager")}
    sections["eager"]["load-on-startup"] = "true"
    with GatewayServer(write_ini(tmp_path, sections)) as gateway:
        assert gateway.chat("asked").json()["error"]["code"] == "model_disabled"
        scripted(tmp_path, "asked", "Here.", TEMPLATE)
        assert text_of(gateway.chat("asked")) == "Here."
        scripted(tmp_path, "eager", "Here too.", TEMPLATE)
        wait_until(lambda: len(gateway.workers()) == 2)
