"""The converted SmolLM2, judged by a real llama-server."""

import pytest

from backends.gguf.info import read_info
from backends.hub.fetch import fetch_files
from tests.support.cache import cache
from tests.support.servers import Server


@pytest.fixture(scope="module")
def model():
    return fetch_files(cache(), {"hf-repo": "HuggingFaceTB/SmolLM2-135M-Instruct"})["model"]


@pytest.fixture(scope="module")
def server(model, llama_server, tmp_path_factory):
    argv = [llama_server, "-m", model, "--port", "{port}", "-c", 512, "-t", 1]
    with Server(argv, tmp_path_factory.mktemp("convert") / "log") as running:
        yield running.http


def test_keeps_the_template_and_special_tokens(model):
    info = read_info(model)
    assert (info.bos, info.eos, info.add_bos) == ("<|im_start|>", "<|im_end|>", False)
    assert len(info.control_tokens) == 17
    assert "add_generation_prompt" in info.chat_template


def test_answers_sensibly(server):
    messages = [
        {"role": "user", "content": "What is the capital of France? Answer in one sentence."}
    ]
    reply = server.post(
        "/v1/chat/completions", json={"messages": messages, "temperature": 0, "max_tokens": 60}
    )
    (choice,) = reply.json()["choices"]
    assert "Paris" in choice["message"]["content"]
    assert choice["finish_reason"] == "stop"


def test_tokenizes_like_the_original(server):
    text = "<|im_start|>It's 2048,  naïve\n\n\tx += 1 😀<|im_end|>"
    # From the tokenizers library, given the repository's tokenizer.json.
    expected = [
        1,
        1589,
        506,
        216,
        34,
        32,
        36,
        40,
        28,
        216,
        15486,
        46494,
        1116,
        197,
        104,
        4519,
        216,
        33,
        40303,
        218,
        2,
    ]
    assert server.post("/tokenize", json={"content": text}).json()["tokens"] == expected
