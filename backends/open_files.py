"""Which files the other processes of this machine are using, as far as this user may see."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import psutil


class OpenFiles:
    """A snapshot. Making one blocks."""

    def __init__(self) -> None:
        others = (each for each in psutil.process_iter() if each.pid != os.getpid())
        self._users = {file: process.pid for process in others for file in _files_used_by(process)}

    def user_of(self, paths: Iterable[Path]) -> int | None:
        """A process that uses one of these files, or anything in one of these folders."""
        starts = tuple(os.path.realpath(path) + os.sep for path in paths)
        users = (pid for file, pid in self._users.items() if (file + os.sep).startswith(starts))
        return next(users, None)


def _files_used_by(process: psutil.Process) -> set[str]:
    """No one source is enough: a server may have closed its file, and `-hf` names no file."""
    files: set[str] = set()
    with suppress(psutil.Error, OSError):
        named = (word for word in process.cmdline() if word.endswith(".gguf") or word[:1] == "/")
        files |= set(map(os.path.realpath, named))
    with suppress(psutil.Error, OSError):
        files.add(process.exe())
    with suppress(psutil.Error, OSError):
        files |= {file.path for file in process.open_files()}
    if hasattr(process, "memory_maps"):  # macOS has none.
        with suppress(psutil.Error, OSError):
            files |= {region.path for region in process.memory_maps()}
    return files
