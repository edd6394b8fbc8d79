"""LM Studio's models folder, laid out as `publisher/repository/file.gguf`."""

import json
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from itertools import groupby
from pathlib import Path

from backends.gguf.purpose import quantisation_of
from backends.stores.found import Findings, Found
from backends.stores.pairing import Takes, folders_under, in_a_repository, pair

LM_STUDIO = "lmstudio"


def in_lm_studio() -> Findings:
    """Named as LM Studio does: the repository in lower case, and `@quantisation` among several."""
    findings, root = Findings(), _models_folder()
    if not root.is_dir():
        return findings
    files = [file for _, ggufs in folders_under(root, findings.skipped) for file in ggufs]
    publishers = []
    for place, within in groupby(files, lambda file: file.parent.relative_to(root).parts[:2]):
        beside = list(within)
        takes = in_a_repository(beside) if len(place) == 2 else Takes.NONE
        models = pair(beside, findings.skipped, takes)
        for model in models:
            key = (place[1] if len(place) == 2 else model.stem).lower().removesuffix("-gguf")
            exact = f"{key}@{(quantisation_of(model.stem, {}) or model.stem).lower()}"
            name = key if len(models) == 1 or len(place) < 2 else exact
            path = model.file.relative_to(root).as_posix()
            aliases = (exact, key, path, *(["/".join(place)] if len(place) == 2 else []))
            findings.models.append(Found(name, LM_STUDIO, model.keys, aliases, model.fault))
            publishers.append("".join(place[:1]).lower())
    uses = Counter(found.name for found in findings.models)
    findings.models = [
        found if uses[found.name] == 1 else replace(found, name=f"{publisher}/{found.name}")
        for found, publisher in zip(findings.models, publishers, strict=True)
    ]
    return findings


def _models_folder() -> Path:
    user = Path.home()
    older = user / ".cache" / "lm-studio"
    home = older if (older / "models").is_dir() else user / ".lmstudio"
    with suppress(OSError, ValueError):
        home = Path((user / ".lmstudio-home-pointer").read_text("utf-8-sig").strip())
    with suppress(OSError, ValueError, KeyError, TypeError):
        return Path(json.loads((home / "settings.json").read_bytes())["downloadsFolder"])
    return home / "models"
