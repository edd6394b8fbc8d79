"""The folder that holds installed programs, converted models and what loads have taught us."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

RELEASES_URL = "https://api.github.com/repos/ggml-org/llama.cpp/releases"


@dataclass(frozen=True)
class Cache:
    """Where files are kept, and where the programs among them come from."""

    folder: Path
    releases_url: str = RELEASES_URL


@contextmanager
def locked(target: Path) -> Iterator[None]:
    """Be the only process or thread that works on `target`. Even a killed holder frees it."""
    from filelock import FileLock, Timeout

    target.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(f"{target}.lock")
    try:
        lock.acquire(timeout=1)
    except Timeout:
        print(f"Waiting for another process that is preparing {target}", file=sys.stderr)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()
