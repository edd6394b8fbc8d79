"""Sorts the GGUFs of one place into models, with their shards, projectors and drafts."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path

from backends.gguf.header import read_first_values
from backends.gguf.purpose import QUANTISATION
from backends.gguf.shards import model_stem, shard_names
from backends.hub.select import DRAFT_PREFIXES, core_name
from backends.stores.found import Skipped

MAX_DEPTH = 8


class Takes(Enum):
    """Which projectors and drafts a model gets when none is named after it."""

    NONE = auto()
    GENERIC = auto()
    ANY = auto()


@dataclass(frozen=True)
class Paired:
    file: Path
    keys: dict[str, str]
    fault: str | None

    @property
    def stem(self) -> str:
        return stem_of(self.file)


def stem_of(file: Path) -> str:
    return model_stem(file.stem + ".gguf").encode(errors="replace").decode()


def folders_under(root: Path, skipped: list[Skipped]) -> Iterator[tuple[Path, list[Path]]]:
    """Each folder that has GGUFs, and its GGUFs. A link is followed unless it leads in a circle.

    A hidden folder counts only directly in `root`, and the folders within it never do.
    """

    def note(error: OSError) -> None:
        if os.path.basename(error.filename) != "lost+found":
            skipped.append(Skipped(Path(error.filename), f"it cannot be read: {error.strerror}"))

    above: dict[str, set[str]] = {str(root): set()}
    for folder, inner, names in os.walk(root, onerror=note, followlinks=True):
        chain = above[folder] | {os.path.realpath(folder)}
        is_hidden = folder != str(root) and os.path.basename(folder).startswith(".")
        if is_hidden:
            inner.clear()
        if len(chain) > MAX_DEPTH and inner:
            skipped.append(Skipped(Path(folder), f"its folders are over {MAX_DEPTH} deep"))
            inner.clear()
        paths = {name: os.path.join(folder, name) for name in inner}
        inner[:] = sorted(name for name in paths if os.path.realpath(paths[name]) not in chain)
        above |= {paths[name]: chain for name in inner}
        ggufs = (name for name in names if name.lower().endswith(".gguf") and name[0] != ".")
        files = [Path(folder, name) for name in sorted(ggufs)]
        if is_hidden and Path(folder).parent != root:
            skipped += [Skipped(file, "its folder is hidden") for file in files]
        elif files:
            yield Path(folder), files


def pair(files: Sequence[Path], skipped: list[Skipped], takes: Takes) -> list[Paired]:
    by_role: dict[str, list[Path]] = {"model": [], "mmproj": [], "model-draft": []}
    for file in files:
        if reason := _out_of_reach(file):
            skipped.append(Skipped(file, reason))
        elif "imatrix" in file.name and not _is_a_model(file):
            skipped.append(Skipped(file, "it is an importance matrix, and no model"))
        else:
            by_role[_role(file)].append(file)
    firsts = dict.fromkeys(Path(shard_names(str(file))[0]) for file in by_role.pop("model"))
    models, wanted = [], set()
    for first in firsts:
        keys = {"model": str(first)}
        for role, companions in by_role.items():
            if fitting := _fitting(first, companions, takes):
                keys[role] = str(fitting[0])
                wanted.update(fitting)
        missing = [shard for shard in shard_names(str(first)) if not os.path.exists(shard)]
        fault = f"its shard {os.path.basename(missing[0])} is missing" if missing else None
        models.append(Paired(first, keys, fault))
    reason = "it belongs with a model, and none beside it has its name"
    skipped += [
        Skipped(each, reason) for role in by_role.values() for each in role if each not in wanted
    ]
    return models


def _out_of_reach(file: Path) -> str | None:
    try:
        file.stat()
    except FileNotFoundError:
        return "it is a link to nothing"
    except OSError as error:
        return f"it cannot be read: {error.strerror}"
    return None


def _is_a_model(file: Path) -> bool:
    if QUANTISATION.search(file.name):
        return True
    with suppress(OSError, ValueError):
        return "general.architecture" in read_first_values(str(file))
    return False


def _fitting(model: Path, companions: list[Path], takes: Takes) -> list[Path]:
    """The projectors or drafts that could go with the model, the best match first."""
    fitting = [each for each in companions if core_name(each.name) == core_name(model.name)]
    if takes is not Takes.NONE:
        fitting += [each for each in companions if not core_name(each.name)]
    if takes is Takes.ANY:
        fitting += companions
    return fitting


def in_a_repository(files: Sequence[Path]) -> Takes:
    return Takes.ANY if are_one_model(files) else Takes.GENERIC


def first_companions(files: Sequence[Path]) -> dict[str, str]:
    """The first projector and the first draft, whatever they are called."""
    companions = [file for file in files if _role(file) != "model" and os.path.exists(file)]
    # llama-server's router knows no EAGLE-3 file, and would take the other.
    companions.sort(key=lambda file: file.name.startswith("eagle3-"))
    return {_role(file): str(file) for file in reversed(companions)}


def are_one_model(files: Sequence[Path]) -> bool:
    return len({core_name(file.name) for file in files if _role(file) == "model"}) == 1


def _role(file: Path) -> str:
    if "mmproj" in file.name.lower():
        return "mmproj"
    return "model-draft" if file.name.startswith(DRAFT_PREFIXES) else "model"
