"""Chooses a model's files from a repository's listing, by llama.cpp's rules."""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath

from backends.errors import BackendError
from backends.shards import model_stem, shard_names

_DEFAULT_QUANTS = ("Q4_K_M", "Q8_0")
_COMPANIONS = ("mmproj", "imatrix", "mtp-", "dflash-", "eagle3-", "dspark-")


def pick_model(files: Sequence[str], quant: str, file: str) -> list[str]:
    """All shards of the named file, else of the quantisation, else of the default one."""
    models = [
        name
        for name in files
        if name.endswith(".gguf") and not any(word in PurePosixPath(name).name for word in _COMPANIONS)
    ]
    if file:
        matches = [file] if file in files else []
    elif quant:
        matches = _with_quant(models, quant)
    else:
        matches = [name for default in _DEFAULT_QUANTS for name in _with_quant(models, default)] or models
    if not matches:
        choices = ", ".join(dict.fromkeys(shard_names(name)[0] for name in models))
        wanted = f"file {file}" if file else f"{quant or 'GGUF'} model"
        raise BackendError(f"it has no {wanted}; " + (f"choose from {choices}" if choices else "check `hf-repo`"))
    shards = shard_names(matches[0])
    if missing := [name for name in shards if name not in files]:
        raise BackendError(f"the shard {missing[0]} is missing; choose another quantisation")
    return shards


def pick_projector(files: Sequence[str], model: str) -> str | None:
    """The mmproj in the nearest folder at or above the model, with the nearest precision."""
    folders = list(PurePosixPath(model).parents)
    candidates = [
        name for name in files if name.endswith(".gguf") and "mmproj" in name and PurePosixPath(name).parent in folders
    ]
    return min(
        candidates,
        key=lambda name: (folders.index(PurePosixPath(name).parent), abs(_bits(name) - _bits(model))),
        default=None,
    )


def _with_quant(models: Sequence[str], quant: str) -> list[str]:
    # Whole words only: F16 must not match BF16, nor Q6_K match Q6_K_XL.
    pattern = re.compile(rf"(^|[-./]){re.escape(quant)}[-.]", re.IGNORECASE)
    return [name for name in models if pattern.search(name)]


def _bits(name: str) -> int:
    digits = re.search("[0-9]+", re.split("[-.]", model_stem(name))[-1])
    return int(digits[0]) if digits else 0
