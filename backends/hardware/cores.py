"""How many cores this process may keep busy. llama.cpp counts the host's, whatever the limits."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from backends.hardware.memory import cgroup_folders

# By cgroup controller: the files whose words are the quota and the period.
_QUOTA_FILES = {"": ("cpu.max",), "cpu": ("cpu.cfs_quota_us", "cpu.cfs_period_us")}


def core_limit(root: Path = Path("/")) -> int | None:
    """The cores that a CPU quota or an affinity mask leaves, or None if those leave them all."""
    siblings = {
        int(path.parents[1].name.removeprefix("cpu")): path.read_text()
        for path in root.glob("sys/devices/system/cpu/cpu[0-9]*/topology/thread_siblings")
    }
    if not siblings:
        return None
    allowed = {siblings[cpu] for cpu in os.sched_getaffinity(0) if cpu in siblings}
    limit = max(min([len(allowed), *_quotas(root)]), 1)
    return limit if limit < len(set(siblings.values())) else None


def _quotas(root: Path) -> Iterator[int]:
    for controller, files in _QUOTA_FILES.items():
        for folder in cgroup_folders(controller, root):
            # No quota is written as "max" or -1.
            with suppress(OSError, ValueError):
                words = " ".join((folder / name).read_text() for name in files).split()
                quota, period = map(int, words)
                if quota > 0:
                    yield quota // period
