"""The host's memory, as far as this process may use it."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

HOST = "host"
"""The name of the pool of main memory."""
MIB, GIB = 1 << 20, 1 << 30

# By controller: its folder, the files of limit and usage, and the prefix of the counters that include child groups.
_CGROUPS = {
    "": ("", "memory.max", "memory.current", ""),
    "memory": ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}


@dataclass(frozen=True)
class Memory:
    total: int
    free: int


def machine_memory() -> Memory:
    machine = psutil.virtual_memory()
    return Memory(machine.total, machine.available)


def host_memory(limit: int | None = None, root: Path = Path("/")) -> Memory:
    """The tightest of the machine, its cgroups and `limit`. Page cache counts as free."""
    bounds = [machine_memory(), *_cgroup_bounds(root)]
    if limit:
        bounds.append(Memory(limit, limit))
    return Memory(min(bound.total for bound in bounds), min(bound.free for bound in bounds))


def size_text(size: float) -> str:
    return f"{size / GIB:.1f} GiB" if size >= GIB else f"{size / MIB:.0f} MiB"


def _cgroup_bounds(root: Path) -> Iterator[Memory]:
    try:
        rows = [line.split(":", 2) for line in (root / "proc/self/cgroup").read_text().splitlines()]
    except (OSError, ValueError):
        return
    groups = {name: Path(row[2].lstrip("/")) for row in rows if len(row) == 3 for name in row[1].split(",")}
    for controller in groups.keys() & _CGROUPS.keys():
        mount, *files = _CGROUPS[controller]
        # Any ancestor may hold the limit, and a container sees its own group at the top.
        for group in (groups[controller], *groups[controller].parents):
            if bound := _bound(root / "sys/fs/cgroup" / mount / group, *files):
                yield bound


def _bound(folder: Path, limit_file: str, usage_file: str, prefix: str) -> Memory | None:
    try:
        limit = int((folder / limit_file).read_text())
    except (OSError, ValueError):  # "max" is no limit.
        return None
    used = 0
    with suppress(OSError, ValueError):
        used = int((folder / usage_file).read_text())
        counters = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
        used -= sum(int(counters.get(f"{prefix}{age}_file", 0)) for age in ("active", "inactive"))
    return Memory(limit, max(limit - max(used, 0), 0))
