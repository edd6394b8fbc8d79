"""What a model's state depends on: which workers can share it, and how large it is."""

import hashlib
import os
import re
from collections.abc import Mapping
from typing import Any

from backends.gguf.whole import gguf_paths
from backends.placement.estimate import footprint
from backends.programs.flags import known_flags
from backends.workers.files import Stamp, named_paths

# The flags that change a state's values or its layout. One that we do not know may, too.
_BEARS_ON_STATE = re.compile(
    r"model|mmproj|lora|control-vector|cache-type|rope|yarn|flash-attn|swa-full|override-kv"
    r"|parallel|kv-unified|image-m|spec-type"
)
_RECURRENT_KEYS = re.compile(r"\.(ssm\.|wkv\.|shortconv\.|kda\.|full_attention_interval)")
_SLIDE_BY_DEFAULT = ("llama4", "gemma2")
"""llama.cpp gives these a window when their GGUF names none."""
_RECENT_BUILD = 12651
"""The oldest build known to take a prompt that a recurrent model already holds in full."""


def state_key(
    binary: str, build: object, options: Mapping[str, str], metadata: Mapping[str, Any]
) -> str:
    """Equal for workers that can restore each other's states. It blocks."""
    bearing = {
        name: value
        for name, value in options.items()
        if _BEARS_ON_STATE.search(name) or name not in known_flags()
    }
    if any(key.endswith("rope.scaling.original_context_length") for key in metadata):
        # The context size may choose the RoPE factors.
        bearing["ctx-size"] = options.get("ctx-size", "")
    weights = {name: value for name, value in options.items() if name != "chat-template-file"}
    paths = sorted({binary, *named_paths(weights), *gguf_paths(weights)})
    versions = [Stamp.of(os.stat(path)) for path in paths if os.path.exists(path)]
    identity = repr((binary, build, versions, sorted(bearing.items())))
    return hashlib.sha256(identity.encode()).hexdigest()[:32]


def _may_be_recurrent(metadata: Mapping[str, Any]) -> bool:
    """A worker on another machine does not say what its model is."""
    return "general.architecture" not in metadata or any(map(_RECURRENT_KEYS.search, metadata))


def aborts_on_a_held_prompt(build: object, metadata: Mapping[str, Any]) -> bool:
    numbered = re.match(r"b([0-9]{1,9})\b", str(build))
    is_recent = numbered is not None and int(numbered[1]) >= _RECENT_BUILD
    return _may_be_recurrent(metadata) and not is_recent


def needs_checkpoints(metadata: Mapping[str, Any], options: Mapping[str, str]) -> bool:
    """Recurrent layers, and a sliding window, forget what came before their last token."""
    if _may_be_recurrent(metadata):
        return True
    architecture = metadata.get("general.architecture")
    window = metadata.get(
        f"{architecture}.attention.sliding_window", architecture in _SLIDE_BY_DEFAULT
    )
    return bool(window) and options.get("swa-full") != "true"


def state_size(metadata: Mapping[str, Any], options: Mapping[str, str], tokens: int) -> int:
    """An estimate that leaves out checkpoints. It serves until the worker has reported a size."""
    types = {name: value for name, value in options.items() if name.startswith("cache-type")}
    try:
        return footprint(metadata, 0, types | {"ctx-size": str(tokens or 1), "parallel": "1"}).cache
    except (LookupError, TypeError, ValueError, ArithmeticError):
        return 0
