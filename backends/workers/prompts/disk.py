"""Saved states on disk, for all workers. The files hold users' prompts, so only we may read them.

A state is KEY.ID.state, as the worker wrote it, and KEY.ID.json, which describes it and has its
checksum: llama-server would restore a damaged file without a word.
"""

import asyncio
import logging
import math
import os
import re
import shutil
import time
import zlib
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import msgspec

from backends.cache import Cache
from backends.threads import in_background
from backends.workers.prompts.table import Index, Saved

logger = logging.getLogger(__name__)
OURS = re.compile(r"[0-9a-f]{32}\.[0-9a-f]{16}\.(state|json|partial)")
OUTDATED = re.compile(r"[0-9a-f]{32}\.[0-9]+\.[0-9a-f]{8}|draft-[0-9a-f]{16}")
"""The names that the first release gave its states. Any other file is the user's, and stays."""
ABANDONED_SECONDS = 3600
SWEEP_SECONDS = 3600
KEPT_FREE = 1 << 30
"""Bytes of the disk that states never take. On a small disk it is a twentieth."""


class Description(msgspec.Struct):
    state: Saved
    checksum: int


class DiskStore:
    """Owns the folder, its limits of size and age, and the index of its states."""

    def __init__(
        self, cache: Cache, max_bytes: int, save_seconds: float, keep_seconds: float = math.inf
    ) -> None:
        self.folder = states_folder(cache)
        self.max_bytes = max_bytes
        self.keep_seconds = keep_seconds
        """How long a state stays after its last use."""
        self.save_seconds = save_seconds
        self.index = Index()
        self.speed: float | None = None
        """Bytes a second, once a save has shown it."""
        self.flushing: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        """Held while a worker that stops saves its states, which its successor may want."""
        self._checksums: dict[str, int] = {}

    async def open(self) -> bool:
        """Read what is there, which other gateways may have added to. False if that fails."""
        try:
            found = await in_background(self._read_folder)
        except OSError as error:
            logger.warning("prompt caches will not survive a swap: %s", error)
            return False
        for description in found:
            self._checksums[description.state.name] = description.checksum
            self.index.add(description.state)
        return True

    async def keep_sweeping(self) -> None:
        """States expire even while no worker runs, and when `max_bytes` lets none be saved."""
        while True:
            with suppress(OSError):  # `open` reports a folder that cannot be read.
                await self.sweep()
            await asyncio.sleep(SWEEP_SECONDS)

    async def sweep(self) -> None:
        """Delete the stale files, and forget the states whose files are gone."""
        known = list(self.index.states.values())

        def find_gone() -> list[Saved]:
            self._delete_stale()
            return [state for state in known if not self.path_of(state.name).exists()]

        for state in await in_background(find_gone):
            self.remove(state)

    def path_of(self, name: str) -> Path:
        return self.folder / f"{name}.state"

    @property
    def limit(self) -> int:
        """The most bytes that states may take, which is less on a disk that is nearly full."""
        disk = shutil.disk_usage(self.folder)
        return min(self.max_bytes, disk.free + self.index.size - min(KEPT_FREE, disk.total // 20))

    def make_room(self, size: int) -> bool:
        """Remove the least recently used states. False, with none removed, if that cannot help."""
        limit = self.limit
        while size <= limit < self.index.size + size:
            self.remove(next(iter(self.index.states.values())))
        return size <= limit

    async def add(self, partial: Path, state: Saved) -> None:
        if state.size > self.max_bytes:
            return
        description = Description(state, await in_background(lambda: _checksum(partial)))
        path = self.path_of(state.name)
        try:
            with open(path.with_suffix(".json"), "wb", opener=_private) as file:
                file.write(msgspec.json.encode(description))
            partial.rename(path)
        except OSError:
            _remove_files(path)
            raise
        self._checksums[state.name] = description.checksum
        self.index.add(state)
        if not self.make_room(0):
            self.remove(state)

    async def is_sound(self, state: Saved) -> bool:
        """Check a state's file. A damaged state is removed, and a sound one counts as just used."""
        path = self.path_of(state.name)
        with suppress(OSError):
            if await in_background(lambda: _checksum(path)) == self._checksums.get(state.name):
                self.touch(state)
                return True
        self.remove(state)
        return False

    def touch(self, state: Saved) -> None:
        with suppress(OSError):
            os.utime(self.path_of(state.name))
            self.index.add(state)

    def remove(self, state: Saved) -> None:
        self.index.discard(state)
        self._checksums.pop(state.name, None)
        _remove_files(self.path_of(state.name))

    def _read_folder(self) -> list[Description]:
        """The states that are new to us, least recently used first."""
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.folder.chmod(0o700)
        self._delete_stale()
        found = []
        for path in own_files(self.folder) if self.max_bytes else ():
            with suppress(OSError):
                if path.suffix == ".state" and path.stem not in self._checksums:
                    if description := _read_description(path):
                        found.append((path.stat().st_mtime, description))
                    else:
                        _remove_files(path)
        return [description for _, description in sorted(found, key=lambda pair: pair[0])]

    def _delete_stale(self) -> None:
        for path in own_files(self.folder):
            with suppress(OSError):
                if OUTDATED.fullmatch(path.name) or _is_abandoned(path):
                    path.unlink()
                elif path.suffix == ".state" and _age(path) > self.keep_seconds:
                    _remove_files(path)


def states_folder(cache: Cache) -> Path:
    return cache.folder / "slots"


def own_files(folder: Path) -> list[Path]:
    paths = folder.glob("*")
    return [path for path in paths if OURS.fullmatch(path.name) or OUTDATED.fullmatch(path.name)]


def _read_description(state: Path) -> Description | None:
    try:
        description = msgspec.json.decode(state.with_suffix(".json").read_bytes(), type=Description)
    except (OSError, ValueError, msgspec.DecodeError):
        return None
    marks = (*description.state.resumes, description.state.end)
    return description if description.state.name == state.stem and min(marks).length > 0 else None


def _is_abandoned(path: Path) -> bool:
    """Whether the file is part of an unfinished state that nobody can still be writing."""
    if path.with_suffix(".state").exists():
        return False
    return _age(path) > ABANDONED_SECONDS


def _age(path: Path) -> float:
    return time.time() - path.lstat().st_mtime


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _checksum(path: Path) -> int:
    value = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            value = zlib.crc32(block, value)
    return value


def _remove_files(state: Path) -> None:
    for path in (state, state.with_suffix(".json")):
        with suppress(OSError):
            path.unlink()
