"""Notices when the files of a running worker change.

A file's timestamps change for many harmless reasons, such as `touch`, `chmod` or a new hard link,
and a program that writes to a file may put its old modification time back. So a changed timestamp
only triggers a comparison, and checksums of the content decide whether the file was overwritten.
"""

import asyncio
import os
import threading
import time
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from backends.errors import FilesChanged
from backends.gguf.shards import shard_names
from backends.gguf.whole import SETTLE_SECONDS, gguf_paths
from backends.placement.measured import file_stamps
from backends.threads import in_background

BLOCK_BYTES = 4 << 20
_SINGLE = ("model", "mmproj", "model-draft", "chat-template-file")
_LISTS = ("lora", "control-vector")
_SCALED_LISTS = ("lora-scaled", "control-vector-scaled")
_MAPPED = ("model", "model-draft")
"""llama.cpp keeps reading these files while it runs. It copies the others into memory."""


def paths_in(flag: str, value: str) -> list[str]:
    """The files that a worker loads because of this flag."""
    if flag in _SCALED_LISTS:
        return [item.rpartition(":")[0] for item in value.split(",") if ":" in item]
    if flag in _LISTS:
        return value.split(",")
    return [value] if flag in _SINGLE else []


def named_paths(options: Mapping[str, str]) -> list[str]:
    return [path for flag, value in options.items() for path in paths_in(flag, value)]


class Stamp(NamedTuple):
    size: int
    modified: int
    changed: int
    """The time of the last change to the content or the attributes. No program can set it."""

    @classmethod
    def of(cls, status: os.stat_result) -> "Stamp":
        return cls(status.st_size, status.st_mtime_ns, status.st_ctime_ns)


_known_checksums: dict[str, tuple[Stamp, list[int]]] = {}
"""Each file's checksums by its path, so that a model which is loaded again is not read again."""


class WatchedFile:
    """Keeps a file open, so that it sees the worker's bytes even after a rename or a deletion."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.is_overwritten = False
        self._file = open(path, "rb", buffering=0)  # noqa: SIM115
        self._opened = os.fstat(self._file.fileno())
        self._verified = Stamp.of(self._opened)
        """The stamp at which the content was last known to be what the worker loaded."""
        self._checksums: list[int] | None = None
        self._reading = threading.Lock()

    @property
    def needs_comparing(self) -> bool:
        if self.is_overwritten or self._file.closed:
            return False
        try:
            return self._stamp() != self._verified
        except (OSError, ValueError):
            return True

    @property
    def is_replaced(self) -> bool:
        """Whether the path now names another file. A deletion is ignored: a reload would fail."""
        try:
            return not os.path.samestat(os.stat(self.path), self._opened)
        except OSError:
            return False

    def record(self) -> None:
        """Take the checksums that `compare` needs. It blocks."""
        with self._reading, suppress(OSError, ValueError):
            stamp, checksums = _known_checksums.get(self.path, (None, []))
            if stamp != self._verified:
                checksums = []
                for checksum in self._read():
                    now = self._stamp()
                    if (now.size, now.modified) != (self._verified.size, self._verified.modified):
                        return  # It was written meanwhile, so the checksums would be wrong.
                    checksums.append(checksum)
                _known_checksums[self.path] = (self._verified, checksums)
            self._checksums = checksums

    def compare(self) -> None:
        """Set `is_overwritten` by comparing the content with the checksums. It blocks."""
        if self._checksums is None:
            self.record()
        with self._reading:
            if not self.needs_comparing:
                return
            try:
                self.is_overwritten = not self._is_same()
            except (OSError, ValueError):
                self.is_overwritten = True

    def close(self) -> None:
        self._file.close()

    def _is_same(self) -> bool:
        stamp, began = self._stamp(), time.time()
        if self._checksums is None or stamp.size != self._verified.size:
            return False
        if any(new != old for new, old in zip(self._read(), self._checksums, strict=True)):
            return False
        # A write updates the timestamp before the content, so a recent change is compared again.
        if not 0 <= began - stamp.changed / 1e9 < SETTLE_SECONDS:
            self._verified = stamp
            _known_checksums[self.path] = (stamp, self._checksums)
        return True

    def _read(self) -> Iterator[int]:
        for offset in range(0, self._verified.size, BLOCK_BYTES):
            yield zlib.crc32(os.pread(self._file.fileno(), BLOCK_BYTES, offset))

    def _stamp(self) -> Stamp:
        return Stamp.of(os.fstat(self._file.fileno()))


class ModelFiles:
    """Watches one worker's files, from `open` to `close`."""

    def __init__(self, mapped: Iterable[str] = (), copied: Iterable[str] = ()) -> None:
        self._mapped_paths = list(mapped)
        self._paths = list(dict.fromkeys([*self._mapped_paths, *copied]))
        self._files: list[WatchedFile] = []
        self._mapped: list[WatchedFile] = []

    @classmethod
    def of_options(cls, options: Mapping[str, str]) -> "ModelFiles":
        mapped = gguf_paths({flag: options[flag] for flag in _MAPPED if flag in options})
        return cls(mapped, named_paths(options))

    @classmethod
    def of_command(cls, words: Iterable[str]) -> "ModelFiles":
        """The GGUFs that a command line names. Its program may have mapped any of them."""
        named = (word.partition("=")[2] if word.startswith("-") else word for word in words)
        return cls(shard for path in named if path.endswith(".gguf") for shard in shard_names(path))

    async def open(self) -> None:
        """Call it before the worker loads. The checksums are taken meanwhile, in the background."""
        if self._paths:
            self._files = await in_background(self._open)
            self._mapped = [file for file in self._files if file.path in self._mapped_paths]
            threading.Thread(target=self._record, daemon=True).start()

    async def check(self) -> None:
        """Raises FilesChanged if the worker sees other bytes than those that it loaded.

        If a check passes, all that the worker has sent so far came from the right weights.
        """
        for file in self._mapped:
            if await _is_overwritten(file):
                raise FilesChanged(f"{os.path.basename(file.path)} was written over while in use")

    async def are_outdated(self) -> bool:
        """Whether a new load would get other files than the worker has."""
        if any(file.is_replaced for file in self._files):
            return True
        for file in self._files:
            if await _is_overwritten(file):
                return True
        return False

    async def settle(self) -> None:
        """Wait until nothing writes to the files any more."""
        seen = None
        while seen != (seen := file_stamps(self._paths)):
            await asyncio.sleep(SETTLE_SECONDS)

    async def close(self) -> None:
        """Uses a thread, since closing a deleted file frees its space, which takes a while."""
        for file in self._files:
            await in_background(file.close)

    def _open(self) -> list[WatchedFile]:
        files = []
        for path in filter(os.path.isfile, self._paths):
            with suppress(OSError):  # The worker says what is wrong with a file that it needs.
                files.append(WatchedFile(path))
        return files

    def _record(self) -> None:
        for file in self._files:
            file.record()


async def _is_overwritten(file: WatchedFile) -> bool:
    if file.needs_comparing:
        await in_background(file.compare)
    return file.is_overwritten
