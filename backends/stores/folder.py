"""The models of a folder that the user names, or one file."""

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
    findings, places = Findings(), []
    for folder, files in folders_under(root, findings.skipped):
        within = folder.relative_to(root).as_posix().encode(errors="replace").decode()
        one_model = folder != root and are_one_model(files)
        models = pair(files, findings.skipped, Takes.ANY if one_model else Takes.NONE)
        for model in models:
            name, keys, aliases = model.stem, model.keys, []
            if folder != root:
                quantisation = quantisation_of(model.stem, {})
                aliases = [f"{within}/{model.stem}", f"{within}:{quantisation}".rstrip(":")]
            if folder != root and model is models[0]:
                aliases += [within, model.stem]
            if folder.parent == root and model is models[0]:
                name, keys = within, keys | first_companions(files)
            findings.models.append(Found(name, FOLDER, keys, tuple(aliases), model.fault))
            places.append((folder == root or name == within, f"{within}/{model.stem}"))
    uses = Counter(found.name for found in findings.models)
    findings.models = [
        found if keeps_its_name or uses[found.name] == 1 else replace(found, name=whole_name)
        for found, (keeps_its_name, whole_name) in zip(findings.models, places, strict=True)
    ]
    paired = {Path(path) for found in findings.models for path in found.keys.values()}
    findings.skipped = [each for each in findings.skipped if each.path not in paired]
    return findings


def of_file(file: Path) -> Found:
    beside = sorted({file, *file.parent.glob("*.gguf")})
    models = pair(beside, [], Takes.GENERIC if are_one_model(beside) else Takes.NONE)
    own = (model for model in models if model.stem == stem_of(file))
    keys = next((model.keys for model in own), {"model": str(file)})
    return Found(stem_of(file), FILE, keys)
