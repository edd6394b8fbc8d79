"""Chooses a model's files from a repository's listing, by llama.cpp's rules."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import PurePosixPath

from backends.errors import BackendError
from backends.gguf.purpose import QUANTISATION
from backends.gguf.shards import model_stem, shard_names

DEFAULT_QUANTS = ("Q4_K_M", "Q8_0")
DRAFT_PREFIXES = ("mtp-", "dflash-", "eagle3-", "dspark-")
_COMPANIONS = ("mmproj", "imatrix", *DRAFT_PREFIXES)
_NOT_OF_THE_NAME = re.compile(
    r"mmproj|^(?:mtp|dspark|dflash|eagle3)-|\b(?:model|ud|i1|imat|imatrix)\b"
)
# What the name of each `spec-type`'s draft file contains.
# Where no type is given, the first that is there wins.
_DRAFT_WORDS = {
    "draft-mtp": "mtp-",
    "draft-dspark": "dspark-",
    "draft-dflash": "dflash-",
    "draft-dflash2": "dflash-",
    "draft-lilicorr": "dflash-",
    "draft-eagle3": "eagle3-",
}


def pick_model(files: Sequence[str], quant: str, file: str) -> list[str]:
    """All shards of the named file, else of the quantisation, else of the default one."""
    models = _models(files)
    if file:
        matches = [file] if file in files else []
    elif quant:
        matches = with_quant(models, quant)
    else:
        usual = [name for default in DEFAULT_QUANTS for name in with_quant(models, default)]
        matches = usual or models
    if not matches:
        choices = ", ".join(dict.fromkeys(shard_names(name)[0] for name in models))
        wanted = f"file {file}" if file else f"{quant or 'GGUF'} model"
        raise BackendError(
            f"it has no {wanted}; " + (f"choose from {choices}" if choices else "check `hf-repo`")
        )
    shards = shard_names(matches[0])
    if missing := [name for name in shards if name not in files]:
        raise BackendError(f"the shard {missing[0]} is missing; choose another quantisation")
    return shards


def pick_projector(files: Sequence[str], model: str) -> str | None:
    return _sibling(files, model, "mmproj")


def pick_draft(
    files: Sequence[str], quant: str, file: str, spec_type: str
) -> tuple[str, list[str]] | None:
    """The type and the shards of the draft that goes with a model.

    An empty `spec_type` takes any type.
    """
    model = ""
    with suppress(BackendError):  # A repository may hold drafts alone.
        model = pick_model(files, quant, file)[0]
    asked = {name.strip() for name in spec_type.split(",")} if spec_type else _DRAFT_WORDS.keys()
    for kind, word in _DRAFT_WORDS.items():
        if kind in asked and (name := _sibling(files, model, word, quant)):
            return kind, pick_model(files, "", name)
    return None


def core_name(file: str) -> str:
    """What a model's name has in common with those of its other forms and its companions.

    It is empty for a generic name, such as `mmproj-model-f16.gguf`.
    """
    name = QUANTISATION.sub("", model_stem(PurePosixPath(file).name.lower()))
    return re.sub(r"[\W_]", "", _NOT_OF_THE_NAME.sub("", name))


def _models(files: Sequence[str]) -> list[str]:
    return [
        name
        for name in files
        if name.endswith(".gguf")
        and not any(word in PurePosixPath(name).name for word in _COMPANIONS)
    ]


def _sibling(files: Sequence[str], model: str, word: str, quant: str = "") -> str | None:
    """The file with `word` in the nearest folder at or above the model, of `quant` or the
    nearest precision. A file that is named after another model is not chosen.
    """
    folders = list(PurePosixPath(model).parents) or [PurePosixPath()]
    bits = _bits(quant or model)

    def distance(name: str) -> tuple[int, bool, int]:
        exact = f"-{quant}.".upper() in name.upper()
        return folders.index(PurePosixPath(name).parent), not exact, abs(_bits(name) - bits)

    near = [name for name in files if name != model and PurePosixPath(name).parent in folders]
    others = {core for core in map(core_name, _models(files)) if core not in core_name(model)}
    companions = [name for name in near if name.endswith(".gguf") and word in name]
    if model:
        companions = [name for name in companions if core_name(name) not in others]
    return min(companions, key=distance, default=None)


def with_quant(models: Sequence[str], quant: str) -> list[str]:
    # Whole words only: F16 must not match BF16, nor Q6_K match Q6_K_XL.
    pattern = re.compile(rf"(^|[-./]){re.escape(quant)}[-.]", re.IGNORECASE)
    return [name for name in models if pattern.search(name)]


def _bits(name: str) -> int:
    digits = re.search("[0-9]+", re.split("[-.]", model_stem(name))[-1])
    return int(digits[0]) if digits else 0
