"""Asking llama.cpp before a load, and reading its log after one."""

import os
from dataclasses import replace

import pytest

from backends.gguf.info import read_summary
from backends.hardware.devices import Device
from backends.hardware.memory import GIB, HOST, Memory
from backends.placement import fit, forecast
from backends.placement.load_log import read_load
from backends.placement.outcome import check_load
from backends.placement.plan import Placement
from tests.support.cache import cache
from tests.support.servers import scripted

CARDS = [Device(f"CUDA{n}", "Card", Memory(24 * GIB, 24 * GIB), f"Card #{n}") for n in range(2)]
EXPERTS_MOVED = """\
I srv    load_model: loading model 'moe.gguf'
I common_params_fit_impl:   - CUDA0 (Card): 49 layers,   3000 MiB used,  20000 MiB free
I common_params_fit_impl:   - CUDA0 (Card): 20 layers ( 1 overflowing),  23000 MiB used
I common_params_fit_impl:   - CUDA1 (Card): 29 layers (12 overflowing),  23000 MiB used
I load_tensors: loading model tensors, this can take a while... (load_mode = mmap)
I load_tensors: offloaded 49/49 layers to GPU
I load_tensors:        CUDA0 model buffer size = 20000.00 MiB
I load_tensors: loading model tensors, this can take a while... (load_mode = mmap)
I load_tensors: offloaded 2/2 layers to GPU
I load_tensors:        CUDA0 model buffer size =   100.00 MiB""".splitlines()
ON_CPU = Placement(None, "", "cpu", (), {}, {}, {HOST: 1}, {})


@pytest.mark.parametrize(
    ("options", "cards", "cuts", "moves"),
    [
        ({}, 1, True, True),
        ({"ctx-size": "0"}, 1, False, True),
        ({"fit": "off"}, 1, False, False),
        ({"n-gpu-layers": "99"}, 1, True, False),
        ({"n-cpu-moe": "3"}, 1, True, False),
        ({"n-cpu-moe": "0"}, 1, True, True),
        ({"cpu-moe": "true"}, 1, True, False),
        ({"override-tensor": "exps=CPU"}, 1, True, False),
        ({"tensor-split": "3,1"}, 2, True, False),
        ({"tensor-split": "3,1"}, 1, True, True),
        ({"split-mode": "row"}, 2, True, False),
        ({"split-mode": "tensor"}, 2, False, False),
    ],
)
def test_what_turns_fit_off(options, cards, cuts, moves):
    assert (fit.cuts_context(options), fit.moves_layers(options, CARDS[:cards])) == (cuts, moves)


def test_each_card_has_its_margin():
    assert list(fit.margins({"fit-target": "2048"}, CARDS).values()) == [2 * GIB, 2 * GIB]
    assert list(fit.margins({"fit-target": "0,2048"}, CARDS).values()) == [0, 2 * GIB]
    assert fit.margins({"fit": "off"}, CARDS) == {}


def test_experts_on_the_cpu_are_noticed_though_all_layers_count_as_offloaded():
    load = read_load(EXPERTS_MOVED)
    assert (load.gpu_layers, load.layers, load.overflowing) == (49, 49, 12)
    placement = replace(ON_CPU, devices=("CUDA0", "CUDA1"), moves_layers=True)
    shortfall = check_load(placement, os.getpid(), EXPERTS_MOVED, 4096, []).shortfall
    assert shortfall.warning.startswith("The experts of 12 of its 49 layers are on the CPU")


def test_a_context_that_an_older_build_divides_among_slots_was_not_cut():
    placement = replace(ON_CPU, devices=("CUDA0",), options={"parallel": "2"}, whole_context=32768)
    assert check_load(placement, os.getpid(), [], 16384, []).shortfall is None
    assert "cut from" in check_load(placement, os.getpid(), [], 8192, []).shortfall.warning


def test_a_build_that_does_not_see_the_gpu_is_reported():
    placement = replace(ON_CPU, unused_backend="cuda")
    assert "install --backend cuda" in check_load(placement, os.getpid(), [], 1, []).shortfall[1]
    log = ["E ggml_cuda_init: failed to initialize CUDA: CUDA driver version is insufficient"]
    assert "is insufficient" in check_load(placement, os.getpid(), log, 1, []).shortfall[1]
    assert check_load(ON_CPU, os.getpid(), log, 1, []).shortfall is None


def test_a_real_build_measures_or_is_not_asked(llama_server, tmp_path, monkeypatch):
    """The host stands in for a card, since the answer names both alike."""
    monkeypatch.setenv("LLAMA_GATEWAY_CACHE_DIR", str(tmp_path))
    model = str(scripted(tmp_path, "m", "Hello."))
    host = [replace(CARDS[0], name="Host", pool=HOST)]

    def ask(context, binary=llama_server):
        return forecast.forecast(cache(), binary, {"model": model, "ctx-size": context}, {}, host)

    if not forecast.can_forecast(llama_server):
        assert ask("512") is None
        return
    assert read_summary(model).size / 2 < ask("512")[HOST] < ask("65536")[HOST]
    wrapper = tmp_path / "container"
    wrapper.write_text(f'#!/bin/sh\nenv -i "{llama_server}" "$@"\necho $? > "$0.status"\n')
    wrapper.chmod(0o755)
    assert ask("512", str(wrapper)) is None
    assert (tmp_path / "container.status").read_text() == "1\n"
