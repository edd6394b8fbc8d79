"""Deletes a model from Hugging Face's cache or our own."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from backends.errors import BackendError
from backends.gguf.whole import gguf_paths
from backends.open_files import OpenFiles
from backends.stores.found import Found
from backends.stores.hugging_face import CONVERTED, HUGGING_FACE, hub_folder

if TYPE_CHECKING:
    from huggingface_hub import DeleteCacheStrategy

REMOVABLE = (HUGGING_FACE, CONVERTED)
_BOOKKEEPING = ("refs", "trees", ".no_exist")
"""The folders in which huggingface-hub keeps what it knows about a repository."""


@dataclass(frozen=True)
class Removal:
    strategy: "DeleteCacheStrategy"
    repository: Path | None
    """The model's folder in Hugging Face's cache, which is deleted with its last file."""

    @property
    def size(self) -> int:
        """The bytes that will be freed, which leave out a blob that another model still uses."""
        return self.strategy.expected_freed_size

    def carry_out(self) -> None:
        self.require_unused()
        self.strategy.execute()
        if self.repository and _has_only_bookkeeping(self.repository):
            shutil.rmtree(self.repository)

    def require_unused(self) -> None:
        if pid := OpenFiles().user_of(self.strategy.files):
            raise BackendError(f"it is loaded, by process {pid}; unload it first")


def plan_removal(model: Found, everything: Sequence[Found]) -> Removal:
    """A projector or a draft stays for as long as another model uses it."""
    if model.source not in REMOVABLE:
        raise BackendError(
            f"{model.name} is in the {model.source} store, which is not ours to change; "
            "remove it with the program that put it there"
        )
    others = [other for other in everything if other is not model and other.source == model.source]
    kept = {path for other in others for path in gguf_paths(other.keys)}
    own = [Path(path) for path in gguf_paths(model.keys) if path not in kept]
    own = [path for path in own if path.exists()]
    if model.source == CONVERTED:
        return Removal(_strategy(own, set()), None)

    # huggingface-hub's scan does not choose the files, since it skips a repository that has one
    # broken link, and would follow a user's link out of the cache and delete the target.
    repository = hub_folder() / own[0].relative_to(hub_folder()).parts[0]
    names = {_within_snapshot(path, repository) for path in own}
    cached = [path for path in (repository / "snapshots").rglob("*") if not path.is_dir()]
    files = [path for path in cached if _within_snapshot(path, repository) in names]
    still_used = _blobs_of([path for path in cached if path not in files], repository)
    return Removal(_strategy(files, _blobs_of(files, repository) - still_used), repository)


def _strategy(files: list[Path], blobs: set[Path]) -> "DeleteCacheStrategy":
    """A blob may link into the cache's shared store, which only huggingface-hub can clean up."""
    from huggingface_hub.utils._cache_manager import DeleteCacheStrategy, _expected_freed_size

    stored = [*blobs, *(file for file in files if not file.is_symlink())]
    size = _expected_freed_size({path: path.stat().st_size for path in stored}, hub_folder())
    return DeleteCacheStrategy(
        expected_freed_size=size,
        files=frozenset(files),
        blobs=frozenset(blobs),
        refs=frozenset(),
        repos=frozenset(),
        snapshots=frozenset(),
        cache_dir=hub_folder(),
    )


def _blobs_of(files: list[Path], repository: Path) -> set[Path]:
    """Each link is followed one step, to the repository's blob and not on to the shared store."""
    folder = repository / "blobs"
    targets = [
        file.parent / file.readlink() for file in files if file.is_symlink() and file.exists()
    ]
    return {folder / path.name for path in targets if path.parent.resolve() == folder.resolve()}


def _has_only_bookkeeping(repository: Path) -> bool:
    """False if the folder holds a model, an unfinished download or a file of the user's own."""
    files = (path for path in repository.rglob("*") if path.is_symlink() or not path.is_dir())
    return all(path.relative_to(repository).parts[0] in _BOOKKEEPING for path in files)


def _within_snapshot(path: Path, repository: Path) -> tuple[str, ...]:
    """The path below `snapshots/COMMIT`, which is the same in each revision."""
    return path.relative_to(repository).parts[2:]
