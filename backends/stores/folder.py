"""The models of a folder that the user names, or one file."""

import os
from collections import Counter
from dataclasses import replace
from pathlib import Path

from backends.gguf.purpose import quantisation_of
from backends.stores.found import Findings, Found
from backends.stores.pairing import (
    Takes,
    are_one_model,
    first_companions,
    folders_under,
    pair,
    stem_of,
)

FOLDER, FILE = "folder", "file"


def in_folder(root: Path) -> Findings:
    """A model is named after its file. The first in a direct subfolder is named after that.

    Raises OSError if `root` cannot be listed.
    """
    next(root.iterdir(), None)
    findings = Findings()
    entries: dict[Path, Found] = {}
    deeper: list[tuple[Found, str]] = []
    for folder, files in folders_under(root, findings.skipped):
        if folder == root:
            for model in pair(files, findings.skipped, Takes.NONE):
                entries[model.file] = Found(model.stem, FOLDER, model.keys, fault=model.fault)
            continue
        within = folder.relative_to(root).as_posix().encode(errors="replace").decode()
        models = pair(files, findings.skipped, Takes.ANY if are_one_model(files) else Takes.NONE)
        models.sort(key=lambda model: not os.path.exists(model.file))
        for model in models:
            whole_name, quantisation = f"{within}/{model.stem}", quantisation_of(model.stem, {})
            aliases = [whole_name, f"{within}:{quantisation}".rstrip(":")]
            if model is models[0]:
                aliases += [within, model.stem]
            found = Found(model.stem, FOLDER, model.keys, tuple(aliases), model.fault)
            if folder.parent == root and model is models[0]:
                keys = model.keys | first_companions(files)
                entries[folder] = replace(found, name=within, keys=keys)
            else:
                deeper.append((found, whole_name))
    findings.models = _named(entries, deeper)
    paired = {Path(path) for found in findings.models for path in found.keys.values()}
    findings.skipped = [each for each in findings.skipped if each.path not in paired]
    return findings


def _named(entries: dict[Path, Found], deeper: list[tuple[Found, str]]) -> list[Found]:
    """The folder's own entries have the first choice of names, in their order: `x/`, `x.gguf`."""
    top: dict[str, Found] = {}
    displaced = []
    for _, found in sorted(entries.items()):
        if found.name in top:
            displaced.append(replace(found, name=f"{FOLDER}/{found.name}"))
        else:
            top[found.name] = replace(found, top_level=True)
    uses = Counter([*top, *(found.name for found, _ in deeper)])
    below = [
        found if uses[found.name] == 1 else replace(found, name=whole_name)
        for found, whole_name in deeper
    ]
    return [*top.values(), *displaced, *below]


def of_file(file: Path) -> Found:
    beside = sorted({file, *file.parent.glob("*.gguf")})
    models = pair(beside, [], Takes.GENERIC if are_one_model(beside) else Takes.NONE)
    own = (model for model in models if model.stem == stem_of(file))
    keys = next((model.keys for model in own), {"model": str(file)})
    return Found(stem_of(file), FILE, keys)
