"""What loads really took: read from a worker, and kept between runs."""

import hashlib
import json
import os
import secrets
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from backends.cache import Cache
from backends.hardware.memory import HOST
from backends.programs.flags import SECRET

_VERSION = 2


def load_key(binary: str, options: Mapping[str, str], *settings: object) -> str:
    """Changes with the settings, and with the binary and each model file."""
    models = [options.get(name, "") for name in ("model", "mmproj", "model-draft")]
    public = {name: value for name, value in options.items() if name not in SECRET}
    identity = json.dumps([file_stamps([binary, *models]), public, settings], sort_keys=True)
    return hashlib.sha256(identity.encode()).hexdigest()[:24]


def file_stamps(paths: Sequence[str]) -> list[tuple[str, int, int]]:
    """The path, size and time of each of these files that exists."""
    stamps = []
    for path in paths:
        with suppress(OSError, ValueError):
            stat = os.stat(path)
            stamps.append((os.path.abspath(path), stat.st_size, stat.st_mtime_ns))
    return stamps


def recall(cache: Cache, key: str) -> dict[str, int] | None:
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        record = json.loads(_path(cache, key).read_bytes())
        needs = record["needs"]
        are_sizes = all(type(need) is int and need >= 0 for need in needs.values())
        if record["version"] == _VERSION and needs[HOST] and are_sizes:
            return dict(needs)
    return None


def remember(cache: Cache, key: str, needs: Mapping[str, int]) -> None:
    partial = _path(cache, key).with_suffix(f".{secrets.token_hex(4)}")
    with suppress(OSError):
        partial.parent.mkdir(parents=True, exist_ok=True)
        try:
            partial.write_text(json.dumps({"version": _VERSION, "needs": dict(needs)}))
            partial.replace(_path(cache, key))
        finally:
            partial.unlink(missing_ok=True)


def resident(pid: int) -> int:
    """The resident bytes of a process and its children, or 0 if it is gone."""
    total = 0
    with suppress(psutil.Error, OSError, ValueError, OverflowError):
        parent = psutil.Process(pid)
        for process in (parent, *parent.children(recursive=True)):
            with suppress(psutil.Error):
                total += process.memory_info().rss
    return total


def _path(cache: Cache, key: str) -> Path:
    return cache.folder / "memory" / f"{key}.json"
