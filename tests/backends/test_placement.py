import os
from pathlib import Path

import pytest

from backends.errors import BackendError, TooLarge
from backends.hardware import drivers
from backends.hardware.memory import GIB, HOST, MIB, Memory
from backends.placement import plan as placement
from backends.placement.demand import GPU_CONTEXT
from backends.placement.estimate import Footprint
from backends.placement.load_log import is_out_of_memory
from backends.placement.outcome import check_load
from backends.placement.plan import expected_options, place
from backends.programs.binaries import default_binary_for
from backends.spec import WorkerSpec
from tests.support.cache import cache

CARD = "NVIDIA GeForce RTX 4090"
FIRST, SECOND = f"{CARD} #0", f"{CARD} #1"
CUDA, CUDA1, VULKAN = (
    f"{name}: {CARD} (24576 MiB, 24000 MiB free)" for name in ("CUDA0", "CUDA1", "Vulkan0")
)
SOFTWARE = "Vulkan0: llvmpipe (LLVM 15.0.6, 256 bits) (2048 MiB, 2048 MiB free)"
LOG = """\
srv    load_model: loading model 'earlier.gguf'
load_tensors:        CUDA0 model buffer size =  9000.00 MiB
srv    load_model: loading model 'a.gguf'
load_tensors: loading model tensors, this can take a while... (mmap = false, direct_io = false)
load_tensors: offloaded 3/31 layers to GPU
load_tensors:        CUDA0 model buffer size =     0.00 MiB
sched_reserve:      CUDA0 compute buffer size =    97.00 MiB
load_tensors: loading model tensors, this can take a while... (mmap = true, direct_io = false)
load_tensors: offloaded 31/31 layers to GPU
load_tensors:   CPU_Mapped model buffer size =    28.69 MiB
load_tensors:        CUDA0 model buffer size =   136.00 MiB
llama_kv_cache:      CUDA0 KV buffer size =    45.00 MiB
sched_reserve:      CUDA0 compute buffer size =    97.00 MiB
sched_reserve:  CUDA_Host compute buffer size =     6.26 MiB"""


@pytest.fixture(autouse=True)
def machine(tmp_path, monkeypatch):
    """32 GiB, no GPU driver and nothing installed. A model's name is the GiB of its weights."""

    def sized(options):
        return Footprint(
            weights=int(options["model"]) * GIB, cache=GIB, least_cache=GIB, layers=10, experts=0.9
        )

    monkeypatch.setenv("LLAMA_GATEWAY_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("PATH", str(tmp_path / "path"))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(drivers, "gpu_backends", lambda *_: [])
    monkeypatch.setattr(placement, "host_memory", lambda limit: Memory(limit or 32 * GIB, GIB))
    monkeypatch.setattr(placement, "estimate", sized)
    monkeypatch.setattr(
        "backends.programs.install.install_best", lambda *_, **__: pytest.fail("it installed")
    )


@pytest.fixture
def server(tmp_path):
    def write(*devices, name="llama-server"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        lines = "".join(f"  {device}\n" for device in devices or ["(none)"])
        path.with_suffix(".list").write_text(f"Available devices:\n{lines}")
        if not path.exists():
            path.write_text(
                '#!/bin/sh\necho >> "$0.calls"\n/bin/cat "$0.list$CUDA_VISIBLE_DEVICES"\n'
            )
            path.chmod(0o755)
        return str(path)

    return write


def measure(placed, pid, log):
    return check_load(placed, pid, log, 4096, []).needs


def spec(options=None, gib=8, **fields):
    return WorkerSpec("a", {"model": str(gib)} | (options or {}), **fields)


@pytest.mark.parametrize(
    ("listed", "backend", "device", "expected"),
    [
        ([], "auto", None, ("cpu", (), None, [])),
        ([], "cpu", None, ("cpu", (), None, [])),
        ([CUDA], "auto", None, ("cuda", ("CUDA0",), None, [FIRST])),
        ([VULKAN], "auto", None, ("vulkan", ("Vulkan0",), None, [FIRST])),
        ([VULKAN, CUDA], "auto", None, ("cuda", ("CUDA0",), "CUDA0", [FIRST])),
        ([CUDA, VULKAN], "vulkan", None, ("vulkan", ("Vulkan0",), "Vulkan0", [FIRST])),
        ([CUDA, VULKAN], "cpu", None, ("cpu", (), "none", [])),
        ([CUDA], "auto", "none", ("cpu", (), "none", [])),
        ([CUDA, CUDA1], "cuda", None, ("cuda", ("CUDA0", "CUDA1"), None, [FIRST, SECOND])),
        ([CUDA, CUDA1], "auto", "CUDA1", ("cuda", ("CUDA1",), "CUDA1", [SECOND])),
        ([SOFTWARE], "vulkan", None, ("vulkan", ("Vulkan0",), None, [])),
    ],
)
def test_choice(server, listed, backend, device, expected):
    got = place(cache(), spec(device and {"device": device}, backend=backend), server(*listed))
    assert (
        got.backend,
        got.devices,
        got.options.get("device"),
        sorted(got.needs.keys() - {HOST}),
    ) == expected
    assert got.memory.keys() == got.needs.keys()


@pytest.mark.parametrize(
    ("listed", "backend", "device", "message"),
    [
        ([], "cuda", None, "lists no GPU; install the NVIDIA driver"),
        ([VULKAN], "cuda", None, "lists Vulkan0"),
        ([CUDA], "auto", "CUDA1", "CUDA1.*lists CUDA0"),
        ([CUDA, VULKAN], "cuda", "Vulkan0", "not available"),
        ([CUDA], "cpu", "CUDA0", "contradicts"),
        ([CUDA], "cuda", "none", "contradicts"),
    ],
)
def test_what_is_absent_is_an_error(server, listed, backend, device, message):
    with pytest.raises(BackendError, match=message):
        place(cache(), spec(device and {"device": device}, backend=backend), server(*listed))


def test_a_mask_keeps_a_card_in_its_pool(server):
    binary = server(CUDA, CUDA1)
    Path(f"{binary}.list1").write_text(f"Available devices:\n  {CUDA}\n")
    got = place(cache(), spec(env=(("CUDA_VISIBLE_DEVICES", "1"),)), binary)
    assert (got.devices, set(got.needs), got.env) == (
        ("CUDA0",),
        {HOST, SECOND},
        {"CUDA_VISIBLE_DEVICES": "1"},
    )


def test_only_gpus_are_listed_again(server):
    cpu = server(name="cpu")
    for free in (24000, 100):
        place(cache(), spec(), cpu)
        assert (
            place(cache(), spec(), server(CUDA.replace("24000", str(free)))).memory[FIRST].free
            == free * MIB
        )
    assert Path(f"{cpu}.calls").read_text() == "\n"


@pytest.mark.parametrize(
    ("gib", "options", "host_first_second"),
    [
        (9, {}, [0, 5, 5]),
        (9, {"tensor-split": "4,1"}, [0, 8, 2]),
        (9, {"split-mode": "none", "main-gpu": "1"}, [0, 0, 10]),
        (9, {"device": "CUDA0", "n-gpu-layers": "5"}, [5, 5, 0]),
        (9, {"device": "CUDA0", "kv-offload": "false"}, [1, 9, 0]),
        (30, {"device": "CUDA0", "n-gpu-layers": "99", "cpu-moe": "true"}, [27, 4, 0]),
        (40, {"device": "CUDA0"}, [18, 23, 0]),
        (40, {"device": "CUDA0", "n-gpu-layers": "99", "override-tensor": "exps=CPU"}, [18, 23, 0]),
        (30, {"device": "CUDA0", "n-cpu-moe": "5"}, [14, 18, 0]),
    ],
)
def test_needs(server, gib, options, host_first_second):
    needs = place(cache(), spec(options, gib), server(CUDA, CUDA1)).needs
    assert [round(needs.get(pool, 0) / GIB) for pool in (HOST, FIRST, SECOND)] == host_first_second


@pytest.mark.parametrize(
    ("gib", "options", "message"),
    [
        (40, {"device": "none"}, "at least 41.0 GiB, but host has 32.0 GiB"),
        (60, {}, "61.0 GiB, but host has 32.0 GiB and .* has 24.0 GiB"),
        (40, {"n-gpu-layers": "all"}, "#0 has 24.0 GiB.*n-gpu-layers = auto"),
        (40, {"fit": "off"}, "n-gpu-layers = auto"),
        (40, {"split-mode": "tensor"}, "n-gpu-layers = auto"),
        (40, {"n-gpu-layers": "1"}, "raise `n-gpu-layers`"),
    ],
)
def test_too_large(server, gib, options, message):
    with pytest.raises(TooLarge, match=message):
        place(cache(), spec(options, gib), server(CUDA))


def test_a_measurement_is_kept_for_the_same_settings(server, tmp_path):
    binary = server(CUDA)
    first = place(cache(), spec(), binary)
    took = measure(first, os.getpid(), LOG.splitlines())
    assert took[FIRST] == (136 + 45 + 97) * MIB + GPU_CONTEXT
    assert place(cache(), spec(), binary).needs == took
    assert not place(cache(), spec({"ctx-size": "1"}), binary).measured
    (record,) = (tmp_path / "cache/memory").iterdir()
    for damage in (
        "",
        "[]",
        '{"version": 2, "needs": {"host": "x"}}',
        '{"version": 0, "needs": {"host": 1}}',
    ):
        record.write_text(damage)
        assert place(cache(), spec(), binary).needs == first.needs


def test_doubtful_measurements_are_not_kept(server):
    binary = server(CUDA)
    first = place(cache(), spec(), binary)
    assert measure(first, 2**30, []) == first.needs
    assert measure(first, os.getpid(), [])[FIRST] == first.needs[FIRST]
    measure(first, os.getpid(), LOG.replace("31/31", "9/31").splitlines())
    assert not place(cache(), spec(), binary).measured


def test_a_measurement_with_an_unwritable_cache(server, tmp_path):
    (tmp_path / "cache").touch()
    first = place(cache(), spec(), server(CUDA))
    assert measure(first, os.getpid(), LOG.splitlines())[FIRST] == 278 * MIB + GPU_CONTEXT


@pytest.mark.parametrize(
    ("gib", "options", "floor", "assured"),
    [
        (4, {}, "32768", 262144),
        (20, {}, "32768", 32768),
        (54, {}, "16384", 16384),
        (20, {"fit-ctx": "8192"}, "8192", 8192),
        (20, {"n-gpu-layers": "99"}, None, 4096),
        (20, {"ctx-size": "8192"}, None, 8192),
        (20, {"device": "none"}, None, 0),
    ],
)
def test_the_floor_of_a_context(server, monkeypatch, gib, options, floor, assured):
    def sized(options):
        context = int(options.get("ctx-size", 262144))
        return Footprint(weights=gib * GIB, cache=context * GIB // 16384, context=context)

    monkeypatch.setattr(placement, "estimate", sized)
    wanted, binary = spec(options, gib), server(CUDA)
    assert place(cache(), wanted, binary).options.get("fit-ctx") == floor
    expected = expected_options(cache(), wanted, wanted.options, binary, None)
    assert int(expected.get("ctx-size", 0)) == assured


def test_a_context_that_will_be_cut_is_not_counted_on_the_host(server, monkeypatch):
    def sized(options):
        context = int(options.get("ctx-size", 262144))
        return Footprint(weights=16 * GIB, cache=context * GIB // 16384, context=context)

    monkeypatch.setattr(placement, "estimate", sized)
    assert place(cache(), spec(), server(CUDA)).needs[HOST] < GIB


def test_binary_order_and_no_download_without_a_driver(server):
    own, default, on_path = (server(name=name) for name in ("own", "default", "path/llama-server"))
    assert default_binary_for(cache(), spec(binary=own), default) == own
    assert default_binary_for(cache(), spec(), default) == default
    assert default_binary_for(cache(), spec(), None) == on_path
    for wanted in (spec(backend="cuda"), spec({"device": "CUDA0"})):
        with pytest.raises(BackendError, match=r"no driver.*lists no GPU"):
            place(cache(), wanted, None)


def test_the_python_engine_needs_its_extra(monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    with pytest.raises(BackendError, match="`python` extra"):
        place(cache(), spec(engine="python"), None)


def test_out_of_memory():
    for line in (
        "allocating 9000.00 MiB on device 0: cudaMalloc failed: out of memory",
        "ggml_vulkan: vk::Device::allocateMemory: ErrorOutOfDeviceMemory",
        "ggml_aligned_malloc: insufficient memory (attempted to allocate 90000.00 MB)",
        "alloc_tensor_range: failed to allocate CPU buffer of size 94371840000",
        "llama-server was killed by SIGKILL",
    ):
        assert is_out_of_memory(line)
    for line in (
        "unknown model architecture",
        "llama-server was killed by SIGSEGV",
        "fitting params to device memory",
    ):
        assert not is_out_of_memory(line)
