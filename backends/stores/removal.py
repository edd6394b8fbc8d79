"""Deletes a model from Hugging Face's cache or our own."""

import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from backends.errors import BackendError
from backends.gguf.whole import gguf_paths
from backends.stores.found import Found
from backends.stores.hugging_face import CONVERTED, HUGGING_FACE, hub_folder

_BOOKKEEPING = ("refs", "trees", ".no_exist")
"""The folders in which huggingface-hub keeps what it knows about a repository."""


@dataclass(frozen=True)
class Removal:
    paths: list[Path]
    """Links before what they lead to."""
    repository: Path | None

    @property
    def size(self) -> int:
        return sum(path.stat().st_size for path in self.paths if not path.is_symlink())

    def carry_out(self) -> None:
        self.require_unused()
        for path in self.paths:
            path.unlink(missing_ok=True)
        if self.repository and _has_only_bookkeeping(self.repository):
            shutil.rmtree(self.repository)

    def require_unused(self) -> None:
        real = {os.path.realpath(path) for path in self.paths}
        for process in psutil.process_iter():
            if process.pid != os.getpid() and not real.isdisjoint(_files_used_by(process)):
                raise BackendError(f"it is loaded, by process {process.pid}; unload it first")


def _files_used_by(process: psutil.Process) -> set[str]:
    """A server may have closed the file that it names, and one started with `-hf` names none."""
    files: set[str] = set()
    with suppress(psutil.Error, OSError):
        files |= {os.path.realpath(word) for word in process.cmdline() if word.endswith(".gguf")}
    with suppress(psutil.Error, OSError):
        files |= {file.path for file in process.open_files()}
    if hasattr(process, "memory_maps"):  # macOS has none.
        with suppress(psutil.Error, OSError):
            files |= {region.path for region in process.memory_maps()}
    return files


def plan_removal(model: Found, everything: Sequence[Found]) -> Removal:
    """A projector or a draft stays for as long as another model uses it."""
    if model.source not in (HUGGING_FACE, CONVERTED):
        raise BackendError(
            f"{model.name} is in the {model.source} store, which is not ours to change; "
            "remove it with the program that put it there"
        )
    others = [other for other in everything if other is not model and other.source == model.source]
    kept = {path for other in others for path in gguf_paths(other.keys)}
    own = [Path(path) for path in gguf_paths(model.keys) if path not in kept]
    own = [path for path in own if path.exists()]
    if model.source == CONVERTED:
        return Removal(own, None)
    repository = hub_folder() / own[0].relative_to(hub_folder()).parts[0]
    names = {_within_snapshot(path, repository) for path in own}
    files = _files_of(repository)
    links = [path for path in files if _within_snapshot(path, repository) in names]
    still_linked = {path.resolve() for path in files if path not in links}
    blobs = {path.resolve() for path in links if path.is_symlink()} - still_linked
    inside = [blob for blob in blobs if blob.parent == (repository / "blobs").resolve()]
    return Removal([*links, *filter(Path.exists, inside)], repository)


def _has_only_bookkeeping(repository: Path) -> bool:
    """False if it holds a model, an unfinished download or a file that the user put there."""
    files = (path for path in repository.rglob("*") if path.is_symlink() or not path.is_dir())
    return all(path.relative_to(repository).parts[0] in _BOOKKEEPING for path in files)


def _files_of(repository: Path) -> list[Path]:
    return [path for path in (repository / "snapshots").rglob("*") if not path.is_dir()]


def _within_snapshot(path: Path, repository: Path) -> tuple[str, ...]:
    return path.relative_to(repository).parts[2:]
