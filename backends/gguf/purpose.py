"""What a GGUF is for, and the settings that follow from that and from its trained context."""

import re
from collections.abc import Mapping
from typing import Any, Literal

from backends.errors import BackendError
from backends.gguf.header import read_tensors
from backends.gguf.info import read_summary

Purpose = Literal["chat", "embedding", "reranking"]
QUANTISATION = re.compile(
    r"(?<![A-Z0-9])(?:[IT]?Q\d(?:_[A-Z0-9]{1,3})*|B?F16|F32|MXFP4|NVFP4)(?![A-Z0-9])", re.IGNORECASE
)
LONGEST_INPUT = 8192
"""Tokens. An input is embedded in one batch, whose memory grows with the square of its size."""
_RANK_POOLING = 4
_IN_FILE_TYPE_ORDER = (
    "F32 F16 Q4_0 Q4_1 - - - Q8_0 Q5_0 Q5_1 Q2_K Q3_K_S Q3_K_M Q3_K_L Q4_K_S Q4_K_M Q5_K_S "
    "Q5_K_M Q6_K IQ2_XXS IQ2_XS Q2_K_S IQ3_XS IQ3_XXS IQ1_S IQ4_NL IQ3_S IQ3_M IQ2_S IQ2_M "
    "IQ4_XS IQ1_M BF16 - - - TQ1_0 TQ2_0 MXFP4"
)
_FILE_TYPES = dict(enumerate(_IN_FILE_TYPE_ORDER.split()))


def architecture_value(metadata: Mapping[str, Any], key: str) -> Any:
    """The value of `ARCHITECTURE.key`, such as `llama.context_length`."""
    return metadata.get(f"{metadata.get('general.architecture')}.{key}")


def quantisation_of(name: str, metadata: Mapping[str, Any]) -> str:
    """The file's name comes first, since the header has no value for a mix such as `Q4_K_XL`."""
    if named := QUANTISATION.findall(name):
        return str(named[-1]).upper()
    kind = metadata.get("general.file_type")
    return _FILE_TYPES.get(kind, "").strip("-") if isinstance(kind, int) else ""


def purpose_of(path: str) -> Purpose:
    metadata = read_summary(path).metadata
    pooling = architecture_value(metadata, "pooling_type")
    is_encoder = architecture_value(metadata, "attention.causal") is False
    if pooling == _RANK_POOLING or (is_encoder and not pooling and _has_classifier(path)):
        return "reranking"
    return "embedding" if pooling or is_encoder else "chat"


def _has_classifier(path: str) -> bool:
    return any(tensor.name.startswith("cls.") for tensor in read_tensors(path))


def with_model_defaults(options: Mapping[str, str], max_context: int) -> dict[str, str]:
    """The options, with defaults for context, batch and purpose from the header. It blocks."""
    try:
        purpose = purpose_of(options["model"])
        trained = int(
            architecture_value(read_summary(options["model"]).metadata, "context_length") or 0
        )
    except (BackendError, KeyError, OSError, TypeError, ValueError):
        return dict(options)
    defaults = (
        {"ctx-size": str(min(trained or max_context, max_context))} if max_context > 0 else {}
    )
    switches = [options.get(name) for name in ("embeddings", "reranking")]
    if purpose != "chat" and not any(switches):
        defaults["reranking" if purpose == "reranking" else "embeddings"] = "true"
    if "true" in switches or (purpose != "chat" and not any(switches)):
        given = options.get("ctx-size", "")
        context = int(given) if given.isdecimal() and int(given) else LONGEST_INPUT
        batch = options.get("ubatch-size") or str(min(trained or context, context, LONGEST_INPUT))
        defaults |= {"ubatch-size": batch, "batch-size": batch}
        if max_context:
            defaults["ctx-size"] = batch
    return defaults | dict(options)
