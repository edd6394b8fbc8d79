"""Sorts the GGUFs of one place into models, with their shards, projectors and drafts."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from backends.gguf.purpose import QUANTISATION
from backends.gguf.shards import model_stem, shard_names
from backends.stores.found import Skipped

MAX_DEPTH = 8
_DRAFTS = ("mtp-", "dspark-", "dflash-", "eagle3-")
_NOT_OF_THE_NAME = re.compile(r"mmproj|^(?:mtp|dspark|dflash|eagle3)-|\b(?:model|ud|i1)\b")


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
    """Each folder that has GGUFs, with those. Links are followed, to each folder once."""

    def note(error: OSError) -> None:
        if os.path.basename(error.filename) != "lost+found":
            skipped.append(Skipped(Path(error.filename), f"it cannot be read: {error.strerror}"))

    above: dict[str, set[str]] = {str(root): set()}
    for folder, inner, names in os.walk(root, onerror=note, followlinks=True):
        chain = above[folder] | {os.path.realpath(folder)}
        if len(chain) > MAX_DEPTH and inner:
            skipped.append(Skipped(Path(folder), f"its folders are over {MAX_DEPTH} deep"))
            inner.clear()
        paths = {name: os.path.join(folder, name) for name in inner if name[0] != "."}
        inner[:] = sorted(name for name in paths if os.path.realpath(paths[name]) not in chain)
        above |= {paths[name]: chain for name in inner}
        ggufs = (name for name in names if name.lower().endswith(".gguf") and name[0] != ".")
        if files := [Path(folder, name) for name in sorted(ggufs)]:
            yield Path(folder), files


def pair(files: Sequence[Path], skipped: list[Skipped], one_model: bool) -> list[Paired]:
    """With `one_model`, all are forms of one model. Otherwise a companion must bear its name."""
    by_role: dict[str, list[Path]] = {"model": [], "mmproj": [], "model-draft": []}
    for file in files:
        if not file.exists():
            skipped.append(Skipped(file, "it is a link to nothing"))
        elif "imatrix" in file.name and not QUANTISATION.search(file.name):
            skipped.append(Skipped(file, "it is an importance matrix, and no model"))
        else:
            by_role[_role(file)].append(file)
    firsts = dict.fromkeys(Path(shard_names(str(file))[0]) for file in by_role.pop("model"))
    models = []
    for first in firsts:
        keys = {"model": str(first)}
        for role, companions in by_role.items():
            named = [each for each in companions if _core(each) == _core(first)]
            if fitting := named or (companions if one_model else []):
                keys[role] = str(fitting[0])
        missing = [shard for shard in shard_names(str(first)) if not os.path.exists(shard)]
        fault = f"its shard {os.path.basename(missing[0])} is missing" if missing else None
        models.append(Paired(first, keys, fault))
    if not (one_model and models):
        names = {_core(first) for first in firsts}
        reason = "it belongs with a model, and none beside it has its name"
        strays = (each for role in by_role.values() for each in role if _core(each) not in names)
        skipped += [Skipped(each, reason) for each in strays]
    return models


def are_one_model(files: Sequence[Path]) -> bool:
    return len({_core(file) for file in files if _role(file) == "model"}) == 1


def _role(file: Path) -> str:
    if "mmproj" in file.name.lower():
        return "mmproj"
    return "model-draft" if file.name.startswith(_DRAFTS) else "model"


def _core(file: Path) -> str:
    """What a model's name has in common with those of its other forms and its companions."""
    name = QUANTISATION.sub("", stem_of(file)).lower()
    return re.sub(r"[\W_]", "", _NOT_OF_THE_NAME.sub("", name))
