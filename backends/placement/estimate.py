"""How much memory a model takes, from its GGUF and its settings."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from backends.errors import BackendError
from backends.gguf.info import read_summary
from backends.hardware.memory import MIB

PROCESS = 96 * MIB
"""The program, its libraries and the vocabulary."""

_BYTES_PER_VALUE = {
    "f32": 4,
    "f16": 2,
    "bf16": 2,
    "q8_0": 34 / 32,
    "q5_1": 24 / 32,
    "q5_0": 22 / 32,
    "q4_1": 20 / 32,
}
_SMALLEST_VALUE = 18 / 32
# One layer in this many attends to the whole context.
# llama.cpp knows it by architecture; most files do not say.
_FULL_LAYER_PERIOD = {
    "gemma2": 2,
    "gemma3": 6,
    "gemma3n": 5,
    "gpt-oss": 2,
    "cohere2": 4,
    "exaone4": 4,
    "olmo2": 4,
}
_HYBRID_PERIOD = {"qwen3next": 4, "qwen35": 4, "qwen35moe": 4}
_DEFAULT_SLOTS, _DEFAULT_BATCH = 4, 512
FIT_CONTEXT = 4096
"""llama.cpp's own floor for a context that it cuts."""
_USUAL_VOCABULARY = 150_000
OFF = ("off", "false", "0", "disabled")


@dataclass(frozen=True)
class Footprint:
    """Bytes by purpose, wherever they go. It is all zeros for a model that cannot be read."""

    weights: int = 0
    cache: int = 0
    least_cache: int = 0
    """With the smallest context that llama.cpp may pick, and every doubt settled in the
    model's favour.
    """
    compute: int = 0
    logits: int = 0
    """Reserved for a whole batch. On the host it is never touched, so it counts only on a GPU."""
    projector: int = 0
    draft: int = 0
    layers: int = 1
    context: int = 0
    experts: float = 0
    """The share of the weights that belongs to experts."""

    @property
    def total(self) -> int:
        """The bytes that the model takes on the CPU, without the process's own."""
        return self.weights + self.cache + self.compute + self.projector + self.draft


def number(options: Mapping[str, str], name: str, default: int = 0) -> int:
    text = options.get(name, "")
    return int(text) if text.isdecimal() and len(text) < 19 else default


def estimate(options: Mapping[str, str]) -> Footprint:
    try:
        info = read_summary(options["model"])
        return footprint(info.metadata, info.size, options)
    except (BackendError, LookupError, TypeError, ValueError, ArithmeticError):
        return Footprint()  # The worker says what is wrong with the file.


def footprint(metadata: Mapping[str, Any], size: int, options: Mapping[str, str]) -> Footprint:
    shape = _Shape(metadata)
    given = number(options, "ctx-size")
    context = given or shape.get("context_length", FIT_CONTEXT)
    shrinks = "ctx-size" not in options and options.get("fit") not in OFF
    least = min(context, number(options, "fit-ctx", FIT_CONTEXT)) if shrinks else context
    batch = min(number(options, "ubatch-size", _DEFAULT_BATCH), context)
    # Activations and the attention mask; without flash attention, also every head's scores.
    scores = shape.get("attention.head_count") if options.get("flash-attn") in OFF else 0
    compute = 4 * batch * (16 * shape.get("embedding_length") + context * (1 + scores))
    draft = Footprint()
    if options.get("model-draft"):
        own = {
            name: options[f"{name}-draft"]
            for name in ("model", "cache-type-k", "cache-type-v", "ctx-size")
            if f"{name}-draft" in options
        }
        draft = estimate({"ctx-size": str(context)} | own)
    return Footprint(
        weights=size + sum(map(_file_size, options.get("lora", "").split(","))),
        cache=_cache(shape, options, context, least=False),
        least_cache=_cache(shape, options, least, least=True),
        compute=compute,
        logits=4 * batch * shape.get("vocab_size", _USUAL_VOCABULARY),
        projector=int(_file_size(options.get("mmproj", "")) * 1.25),
        draft=draft.weights + draft.cache + draft.compute,
        layers=shape.layers,
        context=context,
        experts=0.9 if shape.get("expert_count") > 1 else 0,
    )


class _Shape:
    """An architecture's numbers, each given once or for every layer."""

    def __init__(self, metadata: Mapping[str, Any]) -> None:
        self.architecture = str(metadata.get("general.architecture"))
        prefix = f"{self.architecture}."
        self.values = {
            key.removeprefix(prefix): value
            for key, value in metadata.items()
            if key.startswith(prefix)
        }
        self.layers = min(max(self.get("block_count"), 1), 1024)

    def get(self, key: str, default: int = 0, layer: int | None = None) -> int:
        value = self.values.get(key, default)
        if isinstance(value, list):
            value = max(value) if layer is None else value[layer % len(value)]
        return max(int(value), 0)


def _cache(shape: _Shape, options: Mapping[str, str], context: int, least: bool) -> int:
    slots = number(options, "parallel") or _DEFAULT_SLOTS
    key_bytes, value_bytes = (
        _BYTES_PER_VALUE.get(options.get(f"cache-type-{side}", "f16"), _SMALLEST_VALUE)
        for side in "kv"
    )
    window = 0 if options.get("swa-full") == "true" else shape.get("attention.sliding_window")
    windows = 1 if least else slots
    window_cells = min(context, window * windows + number(options, "ubatch-size", _DEFAULT_BATCH))
    state = 0 if least else _state(shape) * slots
    without_cache = shape.get("attention.shared_kv_layers") + shape.get("nextn_predict_layers")
    total = 0.0
    for layer in range(shape.layers - without_cache):
        heads = _kv_heads(shape, layer)
        if not heads:
            total += state
            continue
        slides = bool(window) and _slides(shape, layer, unsure=least)
        key, value = (_head_size(shape, side, slides) for side in ("key", "value"))
        rank = shape.get("attention.kv_lora_rank")
        # Latent attention keeps one compressed key.
        # Files from before llama.cpp had it keep whole heads.
        if rank and (least or shape.get("attention.key_length_mla")):
            heads, key, value = 1, rank + shape.get("rope.dimension_count"), 0
        cells = window_cells if slides else context
        total += cells * heads * (key * key_bytes + value * value_bytes)
    return int(total)


def _kv_heads(shape: _Shape, layer: int) -> int:
    """Zero for a recurrent layer."""
    period = shape.get("full_attention_interval", _HYBRID_PERIOD.get(shape.architecture, 0))
    is_between_attentions = period > 0 and (layer + 1) % period != 0
    if is_between_attentions or shape.get("wkv.head_size"):
        return 0
    heads = shape.get("attention.head_count", layer=layer)
    return shape.get("attention.head_count_kv", heads, layer)


def _head_size(shape: _Shape, side: str, slides: bool) -> int:
    usual = shape.get("embedding_length") // max(shape.get("attention.head_count"), 1)
    size = shape.get(f"attention.{side}_length", usual)
    return shape.get(f"attention.{side}_length_swa", size) if slides else size


def _slides(shape: _Shape, layer: int, unsure: bool) -> bool:
    key = "attention.sliding_window_pattern"
    if isinstance(shape.values.get(key), list):
        return bool(shape.get(key, layer=layer))
    period = shape.get(key, _FULL_LAYER_PERIOD.get(shape.architecture, 0))
    return bool((layer + 1) % period) if period else unsure


def _state(shape: _Shape) -> int:
    """The bytes that a recurrent layer keeps for one sequence, however long."""
    inner = shape.get("ssm.inner_size")
    size = shape.get("ssm.state_size")
    channels = inner + 2 * shape.get("ssm.group_count") * size
    convolution = max(shape.get("ssm.conv_kernel") - 1, 0) * channels
    rows = shape.get("wkv.head_size") + shape.get("shortconv.l_cache")
    return 4 * (convolution + inner * size + shape.get("embedding_length") * rows)


def _file_size(path: str) -> int:
    try:
        return os.path.getsize(path)
    except (OSError, ValueError):
        return 0
