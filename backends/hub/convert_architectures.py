"""The architectures that convert from safetensors. A new one is one entry of `ARCHITECTURES`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import gguf
from gguf import Keys

Config = dict[str, Any]
"""The content of a repository's config.json."""


@dataclass(frozen=True)
class Architecture:
    """How a model differs from Llama."""

    arch: gguf.MODEL_ARCH
    feed_forward: str = "intermediate_size"
    """The config key that holds the feed-forward layer's width."""
    scales: Mapping[str, str] = field(default_factory=dict)
    """The GGUF keys of further numbers, each with the config key that holds it."""
    modules: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """Llama's names for a module. With several names, its rows are split evenly among them."""
    unsupported: Mapping[str, Callable[[Config], object]] = field(default_factory=dict)
    """Features that cannot be converted, each with a test of whether a model has it."""


def rope_settings(config: Config) -> Config:
    return config.get("rope_scaling") or config.get("rope_parameters") or {}


def _scales_rope(config: Config) -> bool:
    rope = rope_settings(config)
    return bool(rope.get("rope_type", rope.get("type", "default")) != "default")


def _skips_rope_in_other_layers(config: Config) -> bool:
    """llama.cpp runs SmolLM3 without RoPE in every fourth layer, whatever the file says."""
    layers = range(1, config["num_hidden_layers"] + 1)
    interval = config.get("no_rope_layer_interval", 4)
    uses_rope = config.get("no_rope_layers") or [layer % interval for layer in layers]
    return [bool(each) for each in uses_rope] != [layer % 4 != 0 for layer in layers]


NEVER_SUPPORTED: Mapping[str, Callable[[Config], object]] = {
    "RoPE scaling": _scales_rope,
    "quantised weights": lambda config: config.get("quantization_config"),
    "an activation other than SiLU": lambda config: config.get("hidden_act", "silu") != "silu",
}

ARCHITECTURES = {
    "LlamaForCausalLM": Architecture(gguf.MODEL_ARCH.LLAMA),
    "SmolLM3ForCausalLM": Architecture(
        gguf.MODEL_ARCH.SMOLLM3,
        unsupported={
            "its own choice of layers without RoPE": _skips_rope_in_other_layers,
            "a sliding window": lambda config: config.get("use_sliding_window"),
            "biases": lambda config: config.get("attention_bias") or config.get("mlp_bias"),
        },
    ),
    # Granite 4.0 has this name even in the sizes that have no experts and only attention layers.
    "GraniteMoeHybridForCausalLM": Architecture(
        gguf.MODEL_ARCH.GRANITE,
        feed_forward="shared_intermediate_size",
        scales={
            Keys.Attention.SCALE: "attention_multiplier",
            Keys.LLM.EMBEDDING_SCALE: "embedding_multiplier",
            Keys.LLM.RESIDUAL_SCALE: "residual_multiplier",
            Keys.LLM.LOGIT_SCALE: "logits_scaling",
        },
        modules={
            "shared_mlp.input_linear": ("mlp.gate_proj", "mlp.up_proj"),
            "shared_mlp.output_linear": ("mlp.down_proj",),
        },
        unsupported={
            "Mamba layers": lambda config: set(config["layer_types"]) != {"attention"},
            "experts": lambda config: config["num_local_experts"],
            "no RoPE": lambda config: config["position_embedding_type"] != "rope",
        },
    ),
}
