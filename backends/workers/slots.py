"""Keeps workers' prompt caches on disk across an eviction.

Whatever goes wrong here is only a cache miss.
"""

import asyncio
import contextlib
import hashlib
import logging
import os
import secrets
import zlib
from collections.abc import Mapping
from pathlib import Path

from backends.cache import Cache
from backends.errors import BackendError, WorkerLost
from backends.threads import in_background
from backends.workers.connection import Connection

logger = logging.getLogger(__name__)
MIN_TOKENS = 64
"""A shorter prompt is processed again faster than its file is written."""
SLOT_SECONDS = 120
FILE_OPTIONS = ("model", "mmproj", "lora")


def cache_key(binary: str, build: object, options: Mapping[str, str], replica: int) -> str:
    named = [path for name in FILE_OPTIONS for path in options.get(name, "").split(",")]
    files = [binary, *filter(os.path.exists, named)]
    versions = [(status.st_size, status.st_mtime_ns) for status in map(os.stat, files)]
    identity = (binary, build, versions, sorted(options.items()), replica)
    return hashlib.sha256(repr(identity).encode()).hexdigest()[:32]


class SlotStore:
    """A file is named KEY.SLOT.CHECKSUM, since llama-server would restore a damaged one
    without a word.
    """

    def __init__(self, cache: Cache, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._folder = cache.folder / "slots"

    def folder(self) -> Path | None:
        """Where workers are to save, or None if that cannot be made.

        The files hold users' prompts.
        """
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._folder.chmod(0o700)
        except OSError as error:
            logger.warning("prompt caches will not survive a swap: %s", error)
            return None
        return self._folder

    async def save(self, connection: Connection, key: str, slots: int) -> None:
        for slot in range(slots):
            partial = self._folder / f"partial-{secrets.token_hex(8)}"
            try:
                partial.touch(0o600)
                saved = await _act(connection, slot, "save", partial)
                if saved.get("n_saved", 0) >= MIN_TOKENS:
                    await in_background(lambda: self._keep(partial, f"{key}.{slot}"))  # noqa: B023
            except (BackendError, OSError, TimeoutError) as error:
                logger.debug("slot %d was not saved: %s", slot, error)
                return
            finally:
                _remove(partial)

    async def restore(self, connection: Connection, key: str, slots: int) -> None:
        """Raises WorkerLost if a file took the worker down. That file is gone by then."""
        for path in await in_background(lambda: self._sound_files(key)):
            try:
                if (slot := int(path.suffixes[0][1:])) < slots:
                    await _act(connection, slot, "restore", path)
            except (BackendError, ValueError, TimeoutError) as error:
                _remove(path)
                if isinstance(error, WorkerLost):
                    raise

    def _keep(self, partial: Path, name: str) -> None:
        for old in self._folder.glob(f"{name}.*"):
            _remove(old)
        if partial.stat().st_size > self._max_bytes:
            return
        partial.rename(partial.with_name(f"{name}.{_checksum(partial)}"))
        files = []
        for path in self._folder.iterdir():
            with contextlib.suppress(OSError):
                files.append((path.stat().st_mtime_ns, path.stat().st_size, path))
        total = 0
        for _, size, path in sorted(files, reverse=True):
            if (total := total + size) > self._max_bytes:
                _remove(path)

    def _sound_files(self, key: str) -> list[Path]:
        sound = []
        for path in self._folder.glob(f"{key}.*.*"):
            with contextlib.suppress(OSError):
                if path.suffix[1:] == _checksum(path):
                    sound.append(path)
                else:
                    path.unlink()
        return sound


async def _act(connection: Connection, slot: int, action: str, path: Path) -> dict[str, int]:
    call = connection.call(f"/slots/{slot}?action={action}", {"filename": path.name})
    return dict(await asyncio.wait_for(call, SLOT_SECONDS))


def _checksum(path: Path) -> str:
    value = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            value = zlib.crc32(block, value)
    return f"{value:08x}"


def _remove(path: Path) -> None:
    with contextlib.suppress(OSError):
        path.unlink()
