"""The context that `max-ctx-size = auto` gives."""

import os

import pytest

from backends.hardware.memory import GIB, Memory
from backends.placement import plan
from backends.spec import AUTO_CONTEXT, WorkerSpec
from tests.backends.test_estimate import LLAMA_8B
from tests.support.cache import cache
from tests.support.header_gguf import write_header

CARD = "CUDA0: NVIDIA GeForce RTX 3060 (12288 MiB, 12000 MiB free)"
MAC = "MTL0: Apple M3 Max (49152 MiB, 49151 MiB free)"
SMALL_INTEGRATED = "Vulkan0: Intel(R) UHD Graphics 770 (ADL-S GT1) (8192 MiB, 8000 MiB free)"


@pytest.fixture
def sizes(tmp_path, monkeypatch):
    """The `ctx-size` of a load and of a listing. The weights are 5 GiB, and 8,192 tokens take 1."""
    monkeypatch.setenv("LLAMA_GATEWAY_CACHE_DIR", str(tmp_path))
    model = write_header(tmp_path / "m.gguf", "llama", LLAMA_8B)
    os.truncate(model, 5 * GIB)

    def run(gib, device="(none)", options=None, cap=AUTO_CONTEXT, flag="--fit", free=GIB):
        monkeypatch.setattr(plan, "host_memory", lambda limit: Memory(gib * GIB, free))
        binary = tmp_path / "llama-server"
        lines = ["Available devices:", f"  {device}", "--model FNAME", f"{flag} [on|off]"]
        binary.write_text("#!/bin/sh\n" + "".join(f"echo '{line}'\n" for line in lines))
        binary.chmod(0o755)
        options = {"model": str(model)} | (options or {})
        spec = WorkerSpec("m", options, max_context=cap)
        loaded = plan.plan(cache(), spec, str(binary), options).options
        listed = plan.expected_options(cache(), spec, options, str(binary), None)
        return loaded.get("ctx-size"), listed["ctx-size"]

    return run


@pytest.mark.parametrize(
    ("gib", "tokens"),
    [(6, 4096), (8, 12288), (12, 32768), (24, 49152), (32, 69632), (64, 131072), (512, 131072)],
)
def test_the_context_follows_total_memory_and_not_free_memory(sizes, gib, tokens):
    assert sizes(gib, free=GIB) == sizes(gib, free=gib * GIB) == (str(tokens), str(tokens))


def test_a_smaller_cache_type_makes_room(sizes):
    assert sizes(24, options={"cache-type-k": "q8_0", "cache-type-v": "q8_0"})[0] == "90112"


def test_a_size_that_the_user_gave_is_obeyed(sizes, monkeypatch):
    assert sizes(16, cap=65536)[0] == sizes(16, options={"ctx-size": "65536"})[0] == "65536"
    assert sizes(512, CARD, cap=2048) == ("2048", "2048")
    monkeypatch.setenv("LLAMA_ARG_CTX_SIZE", "512")
    assert sizes(64) == ("512", "512")


@pytest.mark.parametrize("gib", [8, 128])
def test_on_a_card_llama_cpp_fits_the_context(sizes, gib):
    assert sizes(gib, CARD) == (None, "32768")


@pytest.mark.parametrize("without_fit", [{"options": {"fit": "off"}}, {"flag": "--other"}])
def test_without_the_fit_a_large_host_pushes_nothing_off_the_card(sizes, without_fit):
    assert sizes(128, CARD, **without_fit) == ("32768", "32768")


@pytest.mark.parametrize(("device", "tokens"), [(MAC, "110592"), (SMALL_INTEGRATED, "32768")])
def test_an_integrated_gpu_bounds_the_context(sizes, device, tokens):
    assert sizes(64, device) == (tokens, tokens)
