import os

import pytest

from backends.hardware.cores import core_limit

EVERY_CPU = range(16)
V1 = {"cpu/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("cgroup", "files", "cpus", "expected"),
    [
        ("0::/", {"cpu.max": "max 100000\n"}, EVERY_CPU, None),
        ("0::/", {"cpu.max": "250000 100000\n"}, EVERY_CPU, 2),
        ("0::/", {"cpu.max": "50000 100000\n"}, EVERY_CPU, 1),
        ("0::/", {"cpu.max": "1200000 100000\n"}, EVERY_CPU, None),
        ("0::/pods/a", {"pods/cpu.max": "300000 100000\n"}, EVERY_CPU, 3),
        ("4:cpu,cpuacct:/docker/a", V1 | {"cpu/cpu.cfs_quota_us": "400000\n"}, EVERY_CPU, 4),
        ("4:cpu,cpuacct:/", V1 | {"cpu/cpu.cfs_quota_us": "-1\n"}, EVERY_CPU, None),
        ("0::/", {}, [0, 8, 1], 2),
    ],
)
def test_eight_cores_with_two_threads_each(tmp_path, monkeypatch, cgroup, files, cpus, expected):
    tree = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    tree["proc/self/cgroup"] = cgroup
    for cpu in EVERY_CPU:
        tree[f"sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings"] = f"{0x101 << cpu % 8:x}"
    for name, text in tree.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(cpus), raising=False)
    assert core_limit(tmp_path) == expected
