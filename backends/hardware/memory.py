"""The host's memory, as far as this process may use it."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

HOST = "host"
"""The name of the pool of main memory."""
MIB, GIB = 1 << 20, 1 << 30

# By controller: the files of limit and usage, and the prefix of the counters that
# include child groups.
_CGROUPS = {
    "": ("memory.max", "memory.current", ""),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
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
    if 0 < size < 1024:
        return f"{size:.0f} B"
    if 0 < size < MIB:
        return f"{size / MIB:.2g} MiB"
    return f"{size / GIB:.1f} GiB" if size >= GIB else f"{size / MIB:.0f} MiB"


def cgroup_folders(controller: str, root: Path) -> list[Path]:
    """The groups that may limit this process. Version 2 has one controller, with an empty name."""
    try:
        rows = [line.split(":", 2) for line in (root / "proc/self/cgroup").read_text().splitlines()]
    except (OSError, ValueError):
        return []
    own = [
        Path(row[2].lstrip("/"))
        for row in rows
        if len(row) == 3 and controller in row[1].split(",")
    ]
    # Any ancestor may hold the limit, and a container sees its own group at the top.
    groups = [group for path in own for group in (path, *path.parents)]
    return [root / "sys/fs/cgroup" / controller / group for group in groups]


def _cgroup_bounds(root: Path) -> Iterator[Memory]:
    for controller, files in _CGROUPS.items():
        for folder in cgroup_folders(controller, root):
            if bound := _bound(folder, *files):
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
