from pathlib import Path

import pytest

from backends.hardware.memory import HOST, MIB
from backends.placement.estimate import Footprint, estimate, footprint
from backends.placement.outcome import check_load
from backends.placement.plan import place
from backends.spec import WorkerSpec
from tests.support.cache import cache
from tests.support.servers import Server

LLAMA_8B = {
    "block_count": 32,
    "context_length": 131072,
    "embedding_length": 4096,
    "attention.head_count": 32,
    "attention.head_count_kv": 8,
}
LAYER = 8192 * 8 * 128 * 2 * 2
SLIDING = {"attention.sliding_window": 512}
LATENT = {
    "attention.kv_lora_rank": 512,
    "rope.dimension_count": 64,
    "attention.key_length_mla": 192,
}
STATE = {"ssm.inner_size": 1024, "ssm.state_size": 16, "ssm.conv_kernel": 4}


def sized(values, options, architecture="llama"):
    metadata = {f"{architecture}.{key}": value for key, value in (LLAMA_8B | values).items()}
    return footprint(
        metadata | {"general.architecture": architecture}, 1, {"parallel": "1"} | options
    )


@pytest.mark.parametrize(
    ("architecture", "values", "options", "cache"),
    [
        ("llama", {}, {}, 1024 * MIB),
        ("llama", {}, {"cache-type-k": "q8_0", "cache-type-v": "q4_0"}, (272 + 144) * MIB),
        ("llama", {"attention.head_count_kv": [8, 0] * 16}, {}, 16 * LAYER),
        ("gpt-oss", SLIDING, {}, 16 * LAYER + 16 * LAYER // 8),
        ("gpt-oss", SLIDING, {"swa-full": "true"}, 32 * LAYER),
        (
            "new",
            SLIDING | {"attention.sliding_window_pattern": [True] * 24 + [False] * 8},
            {},
            11 * LAYER,
        ),
        ("deepseek2", LATENT, {}, 32 * 8192 * 576 * 2),
        ("qwen35", STATE, {}, 8 * LAYER + 24 * 4 * 1024 * 19),
        (
            "mamba",
            STATE | {"attention.head_count": 0, "attention.head_count_kv": 0},
            {},
            32 * 4 * 1024 * 19,
        ),
    ],
)
def test_cache(architecture, values, options, cache):
    size = sized(values, {"ctx-size": "8192"} | options, architecture)
    assert size.least_cache <= size.cache == cache


def test_only_fit_shrinks_an_unset_context():
    assert (sized({}, {}).cache, sized({}, {}).least_cache) == (16384 * MIB, 512 * MIB)
    assert sized({}, {"fit": "off"}).least_cache == 16384 * MIB


def test_an_unreadable_model_is_left_to_the_worker(tmp_path):
    (tmp_path / "bad.gguf").write_text("nonsense")
    for options in (
        {"model": str(tmp_path / "bad.gguf")},
        {"model": str(tmp_path / "absent")},
        {"model-url": "x"},
    ):
        assert estimate(options) == Footprint()


def test_projector_and_draft(smol_gguf):
    size = estimate(
        {"model": smol_gguf, "mmproj": smol_gguf, "model-draft": smol_gguf, "ctx-size": "2048"}
    )
    assert size.cache == 45 * MIB
    assert size.projector > size.weights == Path(smol_gguf).stat().st_size
    assert size.draft == size.weights + size.cache + size.compute


def test_the_estimate_is_near_a_real_load(smol_gguf, llama_server, tmp_path, monkeypatch):
    monkeypatch.setenv("LLAMA_GATEWAY_CACHE_DIR", str(tmp_path))
    spec = WorkerSpec("smol", {"model": smol_gguf, "parallel": "1"}, backend="cpu")
    placement = place(cache(), spec, llama_server)
    argv = [llama_server, "-m", smol_gguf, "-np", 1, "-t", 1, "-dev", "none", "--port", "{port}"]
    with Server(argv, tmp_path / "log") as server:
        took = check_load(placement, server.process.pid, [], 8192, []).needs
    # The allowance for the process is sized for builds that load MKL.
    assert 0.85 < placement.needs[HOST] / took[HOST] < 1.35
    assert place(cache(), spec, llama_server).needs == took
