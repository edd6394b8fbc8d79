import random

import pytest

from backends.hardware import drivers
from backends.hardware.devices import parse_devices
from backends.hardware.memory import GIB, HOST, MIB, Memory, host_memory, machine_memory


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(str(text))
    return root


def test_libraries_and_software_devices_get_no_pool():
    devices = parse_devices(
        "Available devices:\n"
        "  Vulkan0: llvmpipe (LLVM 15.0.6, 256 bits) (2048 MiB, 2048 MiB free)\n"
        "  MTL0: Apple M2 (10922 MiB, 10921 MiB free)\n"
        "  BLAS: MKL (0 MiB, 0 MiB free)\n"
    )
    assert [(device.backend, device.pool) for device in devices] == [
        ("vulkan", HOST),
        ("metal", "Apple M2 #0"),
    ]
    assert parse_devices("Available devices:\n  (none)\n") == ()


def test_any_listing_reads_back():
    rng = random.Random(5)
    words = ["RTX", "(R)", "a: b", "(12 MiB, 3 MiB free)", "é", ",", "(RADV NAVI31)"]
    noise = [
        "ggml_cuda_init: found 2 CUDA devices:",
        "  Device 0: RTX, compute capability 8.9, VMM: yes",
        "",
    ]
    for _ in range(500):
        rows, lines = [], ["Available devices:"]
        for index in range(rng.randrange(5)):
            name, description = (
                f"{rng.choice(['CUDA', 'Vulkan'])}{index}",
                " ".join(rng.choices(words, k=2)),
            )
            total = rng.randrange(1, 200_000)
            free = rng.randrange(total + 1)
            rows.append((name, description, Memory(total * MIB, free * MIB)))
            lines += [rng.choice(noise), f"  {name}: {description} ({total} MiB, {free} MiB free)"]
        text = rng.choice(["\n", "\r\n"]).join(lines)
        devices = parse_devices(text)
        assert [(device.name, device.description, device.memory) for device in devices] == rows
        assert len({(device.backend, device.pool) for device in devices}) == len(rows)
        assert len(parse_devices(text[: rng.randrange(len(text))])) <= len(rows)


V2 = {
    "proc/self/cgroup": "0::/a/b\n",
    "sys/fs/cgroup/a/b/memory.max": "max",
    "sys/fs/cgroup/a/memory.max": 100 * MIB,
    "sys/fs/cgroup/a/memory.current": 90 * MIB,
    "sys/fs/cgroup/a/memory.stat": f"anon 1\nactive_file {10 * MIB}\ninactive_file {20 * MIB}\n",
}
V1 = {
    "proc/self/cgroup": "5:cpu,cpuacct:/docker/x\n4:memory:/docker/x\n",
    "sys/fs/cgroup/memory/memory.limit_in_bytes": 100 * MIB,
    "sys/fs/cgroup/memory/memory.usage_in_bytes": 90 * MIB,
    "sys/fs/cgroup/memory/memory.stat": f"inactive_file 1\ntotal_inactive_file {30 * MIB}\n",
}


@pytest.mark.parametrize("files", [V1, V2])
def test_cgroup_limits(tmp_path, files):
    write(tmp_path, files)
    assert host_memory(GIB, tmp_path) == Memory(100 * MIB, 40 * MIB)
    assert host_memory(MIB, tmp_path) == Memory(MIB, MIB)


@pytest.mark.parametrize(
    "files",
    [
        {},
        V2 | {"sys/fs/cgroup/a/memory.max": "?"},
        V1 | {"sys/fs/cgroup/memory/memory.limit_in_bytes": 2**63},
    ],
)
def test_no_limit(tmp_path, files):
    assert host_memory(None, write(tmp_path, files)).total == machine_memory().total


def test_a_software_driver_is_no_gpu(tmp_path):
    write(tmp_path, {"usr/share/vulkan/icd.d/lvp_icd.json": ""})
    assert drivers.gpu_backends(tmp_path) == []
    assert not drivers.has_driver("vulkan", {}, tmp_path)
    assert drivers.has_driver("vulkan", {"GGML_VK_VISIBLE_DEVICES": "0"}, tmp_path)
    write(
        tmp_path, {"dev/dri/renderD128": "", "sys/class/drm/renderD128/device/vendor": "0x1002\n"}
    )
    assert drivers.gpu_backends(tmp_path) == ["vulkan"]
    assert drivers.gpu_backends(write(tmp_path, {"dev/nvidiactl": ""})) == ["cuda", "vulkan"]
