"""Files that change under a real worker."""

import os
import shlex
import shutil

import numpy as np
import pytest

from tests.support import lab
from tests.support.servers import (
    GatewayServer,
    scripted,
    write_ini,
)
from tests.support.streams import content_of, streamed_with_a_break, text_of

pytestmark = pytest.mark.slow

TEMPLATE = "Qwen-Qwen2.5-7B-Instruct"
ROUND = "abcdefghijklmnopqrst"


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
            chunks = streamed_with_a_break(gateway, "m", 2, change, max_tokens=500)
            assert content_of(chunks) == ROUND * 100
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

        chunks = streamed_with_a_break(gateway, "m", 2, edit, max_tokens=500)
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
