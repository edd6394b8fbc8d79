"""Measures files so that each counts once, however many names it has."""

import os
import stat
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple


class Size(NamedTuple):
    own: int
    shared: int
    """The bytes of files that an earlier measurement has counted."""


class Tally:
    def __init__(self) -> None:
        self._counted: set[tuple[int, int]] = set()

    def measure(self, paths: Iterable[Path], follow_links: bool = False) -> Size:
        """A link inside a folder is never followed."""
        paths = map(Path, map(os.path.realpath, paths)) if follow_links else paths
        sizes = {(file.st_dev, file.st_ino): file.st_size for file in _files(paths)}
        shared = sum(sizes[key] for key in sizes.keys() & self._counted)
        self._counted.update(sizes)
        return Size(sum(sizes.values()) - shared, shared)


def freed_by_deleting(paths: Iterable[Path]) -> int:
    """A file that keeps a hard link elsewhere frees nothing."""
    names = Counter(
        (file.st_dev, file.st_ino, file.st_nlink, file.st_size) for file in _files(paths)
    )
    return sum(size for (_, _, links, size), deleted in names.items() if deleted >= links)


def _files(paths: Iterable[Path]) -> Iterator[os.stat_result]:
    for path in paths:
        with suppress(OSError):  # It has just been deleted, or is another user's.
            status = path.lstat()
            if stat.S_ISDIR(status.st_mode):
                yield from _files(list(path.iterdir()))
            elif stat.S_ISREG(status.st_mode):
                yield status
