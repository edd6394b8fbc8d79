"""GPUs that work in the host's memory."""

import os

import pytest

from backends.errors import TooLarge
from backends.hardware.integrated import is_integrated
from backends.hardware.memory import GIB, HOST, Memory
from backends.placement import plan as placement
from backends.placement.estimate import Footprint
from backends.placement.outcome import check_load
from backends.placement.plan import plan
from backends.spec import WorkerSpec
from tests.support.cache import cache

INTEL = "Vulkan0: Intel(R) UHD Graphics 770 (ADL-S GT1) (32768 MiB, 30000 MiB free)"
CARD = "Vulkan1: AMD Radeon RX 7800 XT (RADV NAVI32) (16384 MiB, 16000 MiB free)"
STRIX = "Vulkan0: Radeon 8060S Graphics (RADV GFX1151) (61440 MiB, 61000 MiB free)"
MAC = "MTL0: Apple M3 Max (49152 MiB, 49151 MiB free)"


@pytest.fixture
def planned(tmp_path, monkeypatch):
    """Places a model of some GiB on a host of 64."""
    monkeypatch.setenv("LLAMA_GATEWAY_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(placement, "host_memory", lambda limit: Memory(64 * GIB, 60 * GIB))
    monkeypatch.setattr(
        placement, "estimate", lambda options: Footprint(weights=int(options["model"]) * GIB)
    )
    binary = tmp_path / "llama-server"

    def run(devices, gib, options=None, log="", **fields):
        if not binary.exists():
            listing = "".join(f"echo '  {device}'\n" for device in devices)
            binary.write_text(f"#!/bin/sh\n{listing}echo '{log}' >&2\n")
            binary.chmod(0o755)
        options = {"model": str(gib)} | (options or {})
        return plan(cache(), WorkerSpec("a", options, **fields), str(binary), options)

    return run


def gibs(needs):
    return {pool: round(need / GIB) for pool, need in needs.items()}


def test_names():
    integrated = [
        *(
            "Intel(R) Iris(R) Xe Graphics (TGL GT2)",
            "Intel(R) Arc(tm) Graphics (MTL)",
            "Intel(R) Graphics (RPL-P)",
        ),
        *(
            "Intel(R) Arc(TM) 140V GPU (16GB)",
            "AMD Radeon(TM) Graphics",
            "AMD Radeon 780M Graphics",
        ),
        *(
            "AMD Radeon Graphics (RADV RAPHAEL_MENDOCINO)",
            "Radeon 8060S Graphics (RADV GFX1151)",
            "NVIDIA GB10",
        ),
        *(
            "AMD Radeon(TM) Vega 8 Graphics",
            "NVIDIA Tegra Orin (nvgpu)",
            "Adreno (TM) 750",
            "Mali-G610",
            "Apple M1",
        ),
    ]
    cards = [
        *(
            "Intel(R) Arc(tm) A770 Graphics (DG2)",
            "Intel(R) Arc(TM) B580 Graphics",
            "Intel(R) Arc(TM) Pro B60",
        ),
        *(
            "AMD Radeon Graphics (RADV GFX1201)",
            "AMD Radeon RX 7900M",
            "Radeon RX Vega",
            "AMD Radeon Pro 5500M",
        ),
        *("AMD Instinct MI300X", "NVIDIA GeForce RTX 4060 Laptop GPU", "NVIDIA GB200"),
    ]
    assert [name for name in integrated + cards if is_integrated("Vulkan0", name, "")] == integrated


def test_the_log_overrules_the_name(planned):
    log = (
        "  Device 0: AMD Radeon Graphics, gfx1201 (0x1201)\n"
        "  Device 1: AMD Radeon Graphics, gfx1036 (0x1036)"
    )
    assert [is_integrated(name, "AMD Radeon Graphics", log) for name in ("ROCm0", "ROCm1")] == [
        False,
        True,
    ]
    log = "ggml_vulkan: 0 = Novel (x) (driver) | uma: 1 | fp16: 1"
    assert planned(["Vulkan0: Novel (x) (8192 MiB, 8000 MiB free)", CARD], 1, log=log).devices == (
        "Vulkan1",
    )


def test_a_card_takes_all_unless_both_are_named(planned):
    got = planned([INTEL, CARD], 13)
    assert (got.options["device"], gibs(got.needs)) == (
        "Vulkan1",
        {HOST: 0, "AMD Radeon RX 7800 XT #0": 13},
    )
    assert planned([INTEL, CARD], 13, {"device": "Vulkan0,Vulkan1"}).devices == (
        "Vulkan0",
        "Vulkan1",
    )


def test_rocm_is_preferred_for_the_same_card(planned):
    listed = [CARD, "ROCm0: AMD Radeon RX 7800 XT (16384 MiB, 16000 MiB free)"]
    got = planned(listed, 1)
    assert (got.backend, got.devices) == ("rocm", ("ROCm0",)) and planned(
        listed, 1, backend="rocm"
    ) == got
    assert planned(listed, 1, backend="vulkan").needs == got.needs


@pytest.mark.parametrize("device", [INTEL, MAC, STRIX])
def test_shared_memory_counts_in_both_pools_but_is_there_once(planned, device):
    got = planned([device], 20)
    assert list(gibs(got.needs).values()) == [20, 20]
    assert round(sum(got.counted_once(got.needs).values()) / GIB) == 20
    with pytest.raises(TooLarge, match=r"host has 64.0 GiB in all"):
        planned([device], 70)


def test_metal_keeps_its_limit(planned):
    got = planned([MAC], 56)
    assert got.memory["Apple M3 Max #0"].total == 48 * GIB
    assert gibs(got.needs) == {HOST: 56, "Apple M3 Max #0": 47}


def test_memory_that_firmware_reserved_is_not_the_hosts(planned):
    got = planned(
        ["Vulkan0: Radeon 8060S Graphics (RADV GFX1151) (196608 MiB, 196000 MiB free)"], 100
    )
    assert gibs(got.needs) == {HOST: 0, "Radeon 8060S Graphics #0": 100}


@pytest.mark.parametrize("device", [INTEL, MAC, STRIX])
def test_a_measurement_counts_in_both_pools(planned, device):
    first = planned([device], 20)
    log = [f"load_tensors: {first.devices[0]} model buffer size = 10240.00 MiB"]
    took = check_load(first, os.getpid(), log, 4096, []).needs
    assert 10 * GIB < min(took.values()) <= max(took.values()) < 12 * GIB
    assert planned([device], 20).needs == took
