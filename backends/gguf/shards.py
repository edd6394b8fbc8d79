"""The names of a split GGUF's files."""

import re

_SPLIT = re.compile(r"(.+)-([0-9]{5})-of-([0-9]{5})\.gguf")


def shard_names(name: str) -> list[str]:
    """Every shard of the model that `name` belongs to, in order."""
    split = _SPLIT.fullmatch(name)
    if not split:
        return [name]
    return [
        f"{split[1]}-{index:05}-of-{split[3]}.gguf" for index in range(1, int(split[3]) + 1)
    ] or [name]


def model_stem(name: str) -> str:
    """The name without its shard number and extension."""
    split = _SPLIT.fullmatch(name)
    return split[1] if split else name.removesuffix(".gguf")
