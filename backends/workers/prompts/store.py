"""Saved states on disk, for all workers. The files hold users' prompts, so only we may read them.

A state is KEY.ID.state, as the worker wrote it, and KEY.ID.json, which describes it and has its
checksum: llama-server would restore a damaged file without a word.
"""

import asyncio
import contextlib
import logging
import os
import re
import secrets
import time
import zlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import msgspec

from backends.cache import Cache
from backends.threads import in_background
from backends.workers.prompts.policy import Saved

logger = logging.getLogger(__name__)
OURS = re.compile(r"[0-9a-f]{32}\.[0-9a-f]{16}\.(state|json|partial)")
OUTDATED = re.compile(r"[0-9a-f]{32}\.[0-9]+\.[0-9a-f]{8}|draft-[0-9a-f]{16}")
"""The names that the first release gave its states. Any other file is the user's, and stays."""
ABANDONED_SECONDS = 3600
USUAL_DISK_SPEED = 500e6
SHOWS_THE_SPEED = 16 << 20
"""The time for a smaller file is mostly that of the request."""


class Description(msgspec.Struct):
    state: Saved
    checksum: int


class StateStore:
    """Owns the folder, its size cap, and the list of its states by key."""

    def __init__(self, cache: Cache, max_bytes: int, save_seconds: float) -> None:
        self.folder = cache.folder / "slots"
        self.max_bytes = max_bytes
        self.save_seconds = save_seconds
        self.disk_speed = USUAL_DISK_SPEED
        self._is_measured = False
        self.parking: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        """Held while a worker that stops saves its states, which its successor may want."""
        self._described: dict[str, Description] = {}

    async def open(self) -> bool:
        """Read what is there, which other gateways may have added to. False if that fails."""
        try:
            self._described |= await in_background(self._read_folder)
        except OSError as error:
            logger.warning("prompt caches will not survive a swap: %s", error)
            return False
        return True

    def states(self, key: str) -> list[Saved]:
        return [each.state for name, each in self._described.items() if name.startswith(key)]

    def file_of(self, state: Saved) -> Path:
        return self.folder / f"{state.name}.state"

    @contextlib.contextmanager
    def partial(self, key: str) -> Iterator[Path]:
        """A file for a worker to write, which is removed unless it has been added."""
        path = self.folder / f"{key}.{secrets.token_hex(8)}.partial"
        path.touch(0o600)
        try:
            yield path
        finally:
            _remove(path)

    def would_take_too_long(self, size: int) -> bool:
        """Until the disk has been measured, any size is worth a try."""
        return self._is_measured and size / self.disk_speed > self.save_seconds

    @contextlib.contextmanager
    def timed(self, size: int) -> Iterator[None]:
        """A save that uses up the time shows that the disk is too slow for this size."""
        began = time.monotonic()
        try:
            yield
        except asyncio.CancelledError:
            if size >= SHOWS_THE_SPEED and time.monotonic() - began > self.save_seconds / 2:
                self.disk_speed = min(self.disk_speed, size / self.save_seconds / 2)
                self._is_measured = True
            raise

    async def add(
        self, partial: Path, state: Saved, began: float, used: float, replaces: list[Saved]
    ) -> None:
        """The state gets its name and size from the file, whose writing `began` then.

        `used` decides its place in the queue, since newer conversations are saved first.
        """
        state = replace(state, name=partial.stem, size=partial.stat().st_size)
        if state.size > self.max_bytes:
            return
        description = Description(state, await in_background(lambda: _checksum(partial)))
        if state.size >= SHOWS_THE_SPEED:
            self.disk_speed = (self.disk_speed + state.size / (time.monotonic() - began)) / 2
            self._is_measured = True
        with open(partial.with_suffix(".json"), "wb", opener=_private) as file:
            file.write(msgspec.json.encode(description))
        os.utime(partial, (used, used))
        partial.rename(self.file_of(state))
        self._described[state.name] = description
        for earlier in replaces:
            self.remove(earlier)
        for name in await in_background(self._trim):
            self._described.pop(name, None)

    async def is_sound(self, state: Saved) -> bool:
        """One that is not is removed. One that is counts as just used."""
        path, description = self.file_of(state), self._described.get(state.name)
        with contextlib.suppress(OSError):
            if description and await in_background(lambda: _checksum(path)) == description.checksum:
                os.utime(path)
                return True
        self.remove(state)
        return False

    def remove(self, state: Saved) -> None:
        self._described.pop(state.name, None)
        self._remove_files(state.name)

    def _remove_files(self, name: str) -> None:
        for suffix in ("state", "json"):
            _remove(self.folder / f"{name}.{suffix}")

    def _read_folder(self) -> dict[str, Description]:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.folder.chmod(0o700)
        described = {}
        for path in self.folder.iterdir():
            with contextlib.suppress(OSError):
                is_ours = OURS.fullmatch(path.name)
                if OUTDATED.fullmatch(path.name) or (is_ours and _is_abandoned(path)):
                    path.unlink()
                elif is_ours and path.suffix == ".state" and path.stem not in self._described:
                    if description := _read_description(path):
                        described[path.stem] = description
                    else:
                        self._remove_files(path.stem)
        return described

    def _trim(self) -> list[str]:
        """Remove the least recently used states that are over the cap, and name them."""
        states = []
        for path in self.folder.glob("*.state"):
            if not OURS.fullmatch(path.name):
                continue
            with contextlib.suppress(OSError):
                size = path.stat().st_size + path.with_suffix(".json").stat().st_size
                states.append((path.stat().st_mtime_ns, size, path.stem))
        room, removed = self.max_bytes, []
        for _, size, name in sorted(states, reverse=True):
            if (room := room - size) < 0:
                self._remove_files(name)
                removed.append(name)
        return removed


def _read_description(state: Path) -> Description | None:
    try:
        description = msgspec.json.decode(state.with_suffix(".json").read_bytes(), type=Description)
    except (OSError, ValueError, msgspec.DecodeError):
        return None
    resumes = description.state.resumes
    is_whole = description.state.name == state.stem and resumes and min(resumes).length > 0
    return description if is_whole else None


def _is_abandoned(path: Path) -> bool:
    """Part of a state that was never finished, and that nobody can still be writing."""
    if path.with_suffix(".state").exists():
        return False
    return time.time() - path.stat().st_mtime > ABANDONED_SECONDS


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _checksum(path: Path) -> int:
    value = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            value = zlib.crc32(block, value)
    return value


def _remove(path: Path) -> None:
    with contextlib.suppress(OSError):
        path.unlink()
