"""Unpacks the archives that installs are made from, and shows an install's progress."""

import shutil
import sys
import tarfile
from pathlib import Path, PurePosixPath

from backends.errors import BackendError


class Progress:
    """A percentage on stderr: redrawn on a terminal, and a line for every tenth in a log."""

    def __init__(self, label: str) -> None:
        self._label = label
        self._redraws = sys.stderr.isatty()
        self._shown = -1

    def show(self, percent: int) -> None:
        if not self._redraws:
            percent -= percent % 10
        if percent <= self._shown:
            return
        self._shown = percent
        end = "\r" if self._redraws and percent < 100 else "\n"
        print(f"{self._label}: {percent}%", end=end, file=sys.stderr, flush=True)


def unpack(archive: Path, folder: Path, within: str = "") -> None:
    """Put what lies under the archive's top folder, or under `within` inside that, into `folder`.

    Paths and links may only lead downwards, so nothing can be written outside. This does not use
    tarfile's own filter because Debian 12's Python lacks it.
    """
    try:
        with tarfile.open(archive, "r|*") as tar:
            for member in tar:
                if not _leads_down(member.name) or not _leads_down(member.linkname):
                    raise tarfile.TarError(f"{member.name!r} leads out of its folder")
                inner = PurePosixPath(*PurePosixPath(member.name).parts[1:])
                if inner.is_relative_to(within) and not member.isdir():
                    _extract(tar, member, folder / inner.relative_to(within))
    except (tarfile.TarError, EOFError) as error:
        raise BackendError(f"{archive.name} cannot be unpacked: {error}") from error


def _leads_down(name: str) -> bool:
    path = PurePosixPath(name)
    return not path.is_absolute() and ".." not in path.parts


def _extract(tar: tarfile.TarFile, member: tarfile.TarInfo, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    target.unlink(missing_ok=True)
    if member.issym():
        target.symlink_to(member.linkname)
    elif member.isfile() and (content := tar.extractfile(member)):
        with target.open("wb") as file:
            shutil.copyfileobj(content, file)
        target.chmod(0o755 if member.mode & 0o100 else 0o644)
    else:
        raise tarfile.TarError(f"{member.name!r} is neither a file nor a symbolic link")
