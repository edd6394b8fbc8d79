"""Notices edits of files that the gateway applies while it runs."""

import asyncio
import contextlib
import os
from collections.abc import Awaitable, Callable
from pathlib import Path

POLL_SECONDS = 0.25


class Edits:
    """Owns how the files looked when they were last read.

    It polls, because change events miss files in Docker Desktop's mounts and behind Kubernetes'
    links.
    """

    def __init__(self, paths: list[Path], read_again: Callable[[], Awaitable[None]]) -> None:
        self._paths = paths
        self._read_again = read_again
        self._read = self._stamps()
        self._lock = asyncio.Lock()

    async def follow(self) -> None:
        seen = self._read
        while self._paths:
            await asyncio.sleep(POLL_SECONDS)
            before, seen = seen, self._stamps()
            # A file that is still being written gets another look.
            if seen == before and seen != self._read:
                await self.apply()

    async def apply(self) -> None:
        async with self._lock:
            self._read = self._stamps()
            await self._read_again()

    def _stamps(self) -> list[tuple[int, int, int]]:
        stamps = []
        for path in self._paths:
            with contextlib.suppress(OSError):
                status = os.stat(path)
                stamps.append((status.st_mtime_ns, status.st_size, status.st_ino))
        return stamps
