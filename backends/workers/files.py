"""Notices when the files of a running worker change."""

import asyncio
import os
import time
from collections.abc import Mapping
from typing import NamedTuple

from backends.errors import FilesChanged
from backends.gguf.whole import SETTLE_SECONDS, gguf_paths

LOOK_SECONDS = 0.02
"""A running answer looks no more often than this."""


class Stamp(NamedTuple):
    inode: int
    size: int
    modified: int


class ModelFiles:
    """Owns how a worker's GGUFs looked when it started. An attached worker has none."""

    def __init__(self, options: Mapping[str, str]) -> None:
        self._loaded = {path: _stamp(path) for path in gguf_paths(options)}
        self._next_look = 0.0

    @property
    def changed(self) -> bool:
        """A file that is gone does not count: the worker still has it, and could not reload."""
        return any(_stamp(path) not in (old, None) for path, old in self._loaded.items())

    def check(self, at_once: bool = True) -> None:
        """Raises FilesChanged for a file that was written over, whose new bytes the worker sees.

        One that was replaced under its name does the worker no harm.
        """
        if not at_once and time.monotonic() < self._next_look:
            return
        self._next_look = time.monotonic() + LOOK_SECONDS
        for path, old in self._loaded.items():
            now = _stamp(path)
            if old and now and now.inode == old.inode and now != old:
                raise FilesChanged(f"{os.path.basename(path)} was written over while in use")

    async def settle(self) -> None:
        """Wait until nothing writes to them any more."""
        seen = None
        while seen != (seen := [_stamp(path) for path in self._loaded]):
            await asyncio.sleep(SETTLE_SECONDS)


def _stamp(path: str) -> Stamp | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return Stamp(status.st_ino, status.st_size, status.st_mtime_ns)
