"""Renames, reorders and quantises a checkpoint's tensors, one at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod
from pathlib import Path

import gguf
import numpy as np
from gguf import GGMLQuantizationType
from gguf.utility import LocalTensor, SafetensorsLocal
from numpy.typing import NDArray

from backends.hub.convert_architectures import Architecture, Config

_DTYPES = {"BF16": "<u2", "F16": "<f2", "F32": "<f4"}


class UnknownTensor(Exception):
    """The message names the tensor, and what is wrong with it."""


@dataclass(frozen=True)
class Tensor:
    """A tensor of the GGUF. Its values are not read until they are written."""

    name: str
    source: LocalTensor
    rows: range
    rotated_heads: int | None
    """The number of heads, if RoPE is applied to this tensor's output."""
    quant: GGMLQuantizationType

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.rows), *self.source.shape[1:])

    @property
    def kind(self) -> GGMLQuantizationType:
        if len(self.shape) == 1:
            return GGMLQuantizationType.F32
        block_length, _ = gguf.GGML_QUANT_SIZES[self.quant]
        return GGMLQuantizationType.F16 if self.shape[-1] % block_length else self.quant

    @property
    def size(self) -> int:
        """In bytes, once converted."""
        return prod(gguf.quant_shape_to_byte_shape(self.shape, self.kind))

    def converted(self) -> NDArray[np.generic]:
        stored = np.asarray(self.source.mmap_bytes()).view(_DTYPES[self.source.dtype])
        values = stored.reshape(self.source.shape)[self.rows.start : self.rows.stop]
        if self.source.dtype == "BF16":
            # numpy has no bfloat16, which is the upper half of a float32.
            values = np.left_shift(values, 16, dtype=np.uint32).view(np.float32)
        if self.rotated_heads:
            # Hugging Face rotates the two halves of a head against each other; llama.cpp
            # rotates adjacent rows.
            halves = values.reshape(self.rotated_heads, 2, -1, *self.shape[1:])
            values = halves.swapaxes(1, 2).reshape(self.shape)
        return gguf.quantize(values.astype(np.float32, copy=False), self.kind)


def head_counts(config: Config) -> tuple[int, int]:
    """The number of query heads, and of key and value heads."""
    heads = config["num_attention_heads"]
    return heads, config.get("num_key_value_heads") or heads


def list_tensors(
    files: list[Path], architecture: Architecture, config: Config, quant: GGMLQuantizationType
) -> Iterator[Tensor]:
    names = gguf.get_tensor_name_map(architecture.arch, config["num_hidden_layers"])
    rotated = dict(zip(("q_proj", "k_proj"), head_counts(config), strict=True))
    sources = {
        name: each for file in files for name, each in SafetensorsLocal(file).tensors.items()
    }
    for source_name, source in sources.items():
        if source_name.endswith("rotary_emb.inv_freq"):
            continue
        if source.dtype not in _DTYPES:
            raise UnknownTensor(f"{source_name} is {source.dtype}, which does not convert")
        parts = _llama_names(source_name, architecture)
        for index, part in enumerate(parts):
            name = names.get_name(part, try_suffixes=(".weight", ".bias"))
            if name is None:
                raise UnknownTensor(f"{source_name} is not part of its architecture")
            length = source.shape[0] // len(parts)
            rows = range(index * length, (index + 1) * length)
            yield Tensor(name, source, rows, rotated.get(part.split(".")[-2]), quant)


def _llama_names(name: str, architecture: Architecture) -> list[str]:
    for module, parts in architecture.modules.items():
        if f".{module}." in name:
            return [name.replace(module, part) for part in parts]
    return [name]
