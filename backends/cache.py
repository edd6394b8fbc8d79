"""The folder that holds installed programs and converted models."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs


def cache_dir() -> Path:
    configured = os.environ.get("LLAMA_GATEWAY_CACHE_DIR")
    return (
        Path(configured).expanduser().absolute()
        if configured
        else platformdirs.user_cache_path("llama-gateway")
    )


@contextmanager
def locked(target: Path) -> Iterator[None]:
    """Be the only process or thread that works on `target`. The lock ends with its holder, even a killed one."""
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
