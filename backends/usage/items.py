"""The things on disk, by kind. A file that we cannot tell to be ours is `other`, and stays."""

import glob
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from backends.cache import Cache
from backends.gguf.whole import gguf_paths
from backends.hub.layout import cached_file
from backends.programs.installs import all_installs
from backends.stores.every import discover
from backends.stores.found import Found
from backends.stores.hugging_face import CONVERTED, HUGGING_FACE, conversions, hub_folder
from backends.stores.removal import REMOVABLE
from backends.workers.prompts.disk import own_files, states_folder

DELETING = ".deleting"
"""The suffix of a folder that is being deleted."""
_LEFTOVERS = {
    "downloads": (
        "downloads/llama-b*-bin-*.tar.gz",
        "downloads/cudart-llama-b*-bin-*.tar.gz",
        "downloads/llama_cpp_python-*.tar.gz",
        "downloads/source-download.log",
        "downloads/source-requirement.txt",
        "downloads/conda-cpu-*",
        "downloads/conda-cuda-*",
        "downloads/conda-rocm-*",
        "downloads/conda-vulkan-*",
    ),
    "conda-packages": ("conda/packages", "conda/repodata"),
    "unfinished-conversions": ("models/*--*.partial",),
    "unfinished-deletions": (f"llama.cpp/*{DELETING}", f"conda/*{DELETING}"),
}


class Kind(StrEnum):
    MODELS = "models"
    BUILDS = "builds"
    PROMPTS = "prompts"
    LEFTOVERS = "leftovers"
    OTHER = "other"


@dataclass(frozen=True)
class Item:
    kind: Kind
    name: str
    paths: tuple[Path, ...]
    kept: str | None = None
    """Why it is never ours to delete."""
    model: Found | None = None


def model_items(cache: Cache) -> list[Item]:
    found = discover(cache).models
    named = {model.keys.get("model") for model in found}
    # Once a repository has been converted again, its earlier file has no model's name.
    found += [
        Found(file.name, CONVERTED, {"model": str(file)})
        for file, _, _ in conversions(cache)
        if str(file) not in named
    ]
    return [_model_item(model) for model in found]


def cache_items(cache: Cache) -> list[Item]:
    """The builds, saved prompts and leftovers."""
    installs = all_installs(cache)
    unfinished = [install.folder for install in installs if not install.finished]
    items = [
        *(
            _item(Kind.BUILDS, each.folder.name, [each.folder])
            for each in installs
            if each.finished
        ),
        Item(Kind.PROMPTS, "saved-prompts", tuple(own_files(states_folder(cache)))),
        *(_item(Kind.LEFTOVERS, folder.name, [folder]) for folder in unfinished),
    ]
    for name, patterns in _LEFTOVERS.items():
        paths = [path for pattern in patterns for path in cache.folder.glob(pattern)]
        items.append(_item(Kind.LEFTOVERS, name, paths))
    return [item for item in items if item.paths]


def other_items(cache: Cache, state: Path) -> Iterator[Item]:
    """They hold the items above, so they are measured after them."""
    for repository in dict.fromkeys(repository for _, repository, _ in conversions(cache)):
        folder = hub_folder() / f"models--{repository.replace('/', '--')}"
        if weights := tuple(folder.glob("snapshots/*/*.safetensors")):
            advice = f"to delete: hf cache rm model/{repository}"
            yield Item(Kind.OTHER, f"weights of {repository}", weights, advice)
    if unfinished := tuple(hub_folder().glob("models--*/blobs/*.incomplete")):
        advice = f"may be any program's; *.incomplete in {hub_folder()}"
        yield Item(Kind.OTHER, "unfinished model downloads", unfinished, advice)
    for name, folder in (("state folder", state), ("rest of the cache", cache.folder)):
        if folder.is_dir():
            yield Item(Kind.OTHER, name, (folder.resolve(),), f"in {folder}")


def _item(kind: Kind, name: str, paths: Sequence[Path]) -> Item:
    """We make no links here, so a link leads to files of the user's own."""
    link = next((path for path in paths if path.is_symlink()), None)
    return Item(kind, name, tuple(paths), f"{link} is a link of your own" if link else None)


def _model_item(model: Found) -> Item:
    paths = [Path(path) for path in gguf_paths(model.keys)]
    if model.source == HUGGING_FACE:
        paths = [revision for path in paths for revision in _revisions(path)]
    kept = None if model.source in REMOVABLE else f"in the {model.source} store"
    return Item(Kind.MODELS, model.name, tuple(paths), kept, model)


def _revisions(path: Path) -> list[Path]:
    """The same file in every snapshot, all of which `rm` deletes."""
    if not (cached := cached_file(path.as_posix())):
        return [path]
    snapshots = path.parents[len(Path(cached.name).parts)]
    return sorted(snapshots.glob(f"*/{glob.escape(cached.name)}"))
