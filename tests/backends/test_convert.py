"""The converted SmolLM2, judged by a real llama-server."""

import json

import gguf
import pytest

from backends.errors import BackendError
from backends.gguf.info import read_info
from backends.hub.convert import _architecture_of
from backends.hub.convert_vocab import write_vocab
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


def test_keeps_to_how_transformers_reads_a_tokenizer(tmp_path):
    tokenizer = {
        "model": {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2}, "merges": [["a", "b"]]},
        "added_tokens": [{"id": 3, "content": "<s>", "special": True}],
        "post_processor": {
            "type": "TemplateProcessing",
            "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}],
        },
    }
    settings = {
        "bos_token": {"content": "<s>"},
        "add_bos_token": False,
        "add_eos_token": True,
        "chat_template": "older",
    }
    (tmp_path / "tokenizer.json").write_text(json.dumps(tokenizer))
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
    (tmp_path / "config.json").write_text('{"pad_token_id": -1}')
    (tmp_path / "chat_template.jinja").write_text("newer")
    writer = gguf.GGUFWriter(tmp_path / "m.gguf", "llama")
    write_vocab(writer, tokenizer, tmp_path, size=4)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    info = read_info(tmp_path / "m.gguf")
    assert (info.bos, info.add_bos, info.chat_template) == ("<s>", True, "newer")
    assert info.metadata["tokenizer.ggml.merges"] == ["a b"]
    assert "tokenizer.ggml.add_eos_token" not in info.metadata


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"architectures": ["OtherForCausalLM"]}, "OtherForCausalLM"),
        ({"layer_types": ["attention", "mamba"]}, "Mamba layers"),
        ({"num_local_experts": 8}, "experts"),
        ({"rope_scaling": {"rope_type": "yarn"}}, "RoPE scaling"),
        ({"quantization_config": {"bits": 4}}, "quantised weights"),
    ],
)
def test_a_model_that_would_convert_wrongly_is_refused(change, cause):
    config = {
        "architectures": ["GraniteMoeHybridForCausalLM"],
        "layer_types": ["attention"],
        "num_local_experts": 0,
        "position_embedding_type": "rope",
    }
    assert _architecture_of(config).arch == gguf.MODEL_ARCH.GRANITE
    with pytest.raises(BackendError, match=cause):
        _architecture_of(config | change)
