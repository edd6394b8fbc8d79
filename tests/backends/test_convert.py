"""The converted SmolLM2, judged by a real llama-server."""

import os
import socket
import subprocess
import time

import httpx
import pytest

from backends.binaries import ensure_binary
from backends.gguf_info import read_info
from backends.hub import fetch_files


@pytest.fixture(scope="module")
def model():
    return fetch_files({"hf-repo": "HuggingFaceTB/SmolLM2-135M-Instruct"})["model"]


@pytest.fixture(scope="module")
def server(model):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    binary = ensure_binary(os.environ.get("LLAMA_GATEWAY_LLAMA_SERVER"))
    command = [binary, "-m", model, "--port", str(port), "-c", "512", "-t", "1"]
    env = os.environ | {"MKL_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
    with (
        subprocess.Popen(command, env=env) as process,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False) as client,
    ):
        try:
            while not is_ready(client):
                assert process.poll() is None
                time.sleep(0.05)
            yield client
        finally:
            process.kill()


def is_ready(client):
    try:
        return client.get("/health").is_success
    except httpx.TransportError:
        return False


def test_keeps_the_template_and_special_tokens(model):
    info = read_info(model)
    assert (info.bos, info.eos, info.add_bos) == ("<|im_start|>", "<|im_end|>", False)
    assert len(info.control_tokens) == 17
    assert "add_generation_prompt" in info.chat_template


def test_answers_sensibly(server):
    messages = [{"role": "user", "content": "What is the capital of France?"}]
    reply = server.post("/v1/chat/completions", json={"messages": messages, "temperature": 0, "max_tokens": 60})
    (choice,) = reply.json()["choices"]
    assert "Paris" in choice["message"]["content"]
    assert choice["finish_reason"] == "stop"


def test_tokenizes_like_the_original(server):
    text = "<|im_start|>It's 2048,  naïve\n\n\tx += 1 😀<|im_end|>"
    # From the tokenizers library, given the repository's tokenizer.json.
    expected = [1, 1589, 506, 216, 34, 32, 36, 40, 28, 216, 15486, 46494, 1116, 197, 104, 4519, 216, 33, 40303, 218, 2]
    assert server.post("/tokenize", json={"content": text}).json()["tokens"] == expected
