"""The folder that holds installed programs, converted models and what loads have taught us."""

import fcntl
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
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
        with using(target.parent):
            yield
    finally:
        lock.release()


@contextmanager
def using(folder: Path) -> Iterator[None]:
    """Keep `disk free` away from this folder. Any number of processes may use it at once."""
    with ExitStack() as stack:
        with suppress(OSError):  # A cache that cannot be made or locked must not stop a start.
            folder.mkdir(parents=True, exist_ok=True)
            fcntl.flock(_opened(folder, stack), fcntl.LOCK_SH)
        yield


@contextmanager
def claimed(folder: Path) -> Iterator[bool]:
    """Yields whether nobody is `using` the folder. If so, nobody can until the block ends."""
    with ExitStack() as stack:
        is_ours = True
        try:
            fcntl.flock(_opened(folder, stack), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except FileNotFoundError:
            pass
        except OSError:
            is_ours = False
        yield is_ours


def _opened(folder: Path, stack: ExitStack) -> int:
    """The folder itself is locked, since a lock file would belong to the user who came first."""
    descriptor = os.open(folder, os.O_RDONLY)
    stack.callback(os.close, descriptor)
    return descriptor
