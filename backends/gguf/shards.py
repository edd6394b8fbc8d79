"""The names of a split GGUF's files."""

import re

_SPLIT = re.compile(r"(.+)-([0-9]{5})-of-([0-9]{5})\.gguf")


def shard_names(name: str) -> list[str]:
    """Every shard of the model that `name` belongs to, in order."""
    split = _SPLIT.fullmatch(name)
    if not split:
        return [name]
    stem, count = split[1], split[3]
    names = [f"{stem}-{index:05}-of-{count}.gguf" for index in range(1, int(count) + 1)]
    return names or [name]


def model_stem(name: str) -> str:
    """The name without its shard number and extension."""
    split = _SPLIT.fullmatch(name)
    return split[1] if split else name.removesuffix(".gguf")
