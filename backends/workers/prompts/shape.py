"""What a model's state depends on: which workers can share it, and how large it is."""

import hashlib
import math
import os
import re
from collections.abc import Mapping
from typing import Any

from backends.placement.estimate import footprint, number
from backends.programs.flags import known_flags

_FILE_OPTIONS = ("model", "mmproj", "model-draft", "lora", "lora-scaled", "control-vector")
# The flags that change a state's values or its layout. One that we do not know may, too.
_BEARS_ON_STATE = re.compile(
    r"model|mmproj|lora|control-vector|cache-type|rope|yarn|flash-attn|swa-full|override-kv"
    r"|parallel|kv-unified|image-m|spec-type"
)
_RECURRENT_KEYS = re.compile(r"\.(ssm\.|wkv\.|shortconv\.|kda\.|full_attention_interval)")
_SLIDE_BY_DEFAULT = ("llama4", "gemma2")
"""llama.cpp gives these a window when their GGUF names none."""
_RECENT_BUILD = 12651
"""The oldest that we know to save checkpoints, and to take a prompt that it holds whole."""
_DEFAULT_ROOM_MIB = 8192
_USABLE_ROOM = 0.75
"""Our sizes are estimates, and the worker also keeps replies and short prompts."""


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
        bearing["ctx-size"] = options.get("ctx-size", "")  # It may choose the RoPE factors.
    named = (part for name in _FILE_OPTIONS for part in re.split("[,:]", options.get(name, "")))
    files = [os.stat(path) for path in (binary, *named) if os.path.exists(path)]
    versions = [(status.st_size, status.st_mtime_ns) for status in files]
    identity = repr((binary, build, versions, sorted(bearing.items())))
    return hashlib.sha256(identity.encode()).hexdigest()[:32]


def is_recurrent(metadata: Mapping[str, Any]) -> bool:
    return any(map(_RECURRENT_KEYS.search, metadata))


def has_whole_files(
    build: object, metadata: Mapping[str, Any], options: Mapping[str, str]
) -> bool | None:
    """Whether one file serves every place that the worker's own state does. None: try it."""
    if not needs_checkpoints(metadata, options) or _is_recent(build):
        return True
    # To try a sliding window would take a prompt that is longer than the window.
    return None if is_recurrent(metadata) else False


def may_abort_at_an_exact_end(build: object, metadata: Mapping[str, Any]) -> bool:
    return is_recurrent(metadata) and not _is_recent(build)


def _is_recent(build: object) -> bool:
    numbered = re.match(r"b([0-9]{1,9})\b", str(build))
    return numbered is not None and int(numbered[1]) >= _RECENT_BUILD


def needs_checkpoints(metadata: Mapping[str, Any], options: Mapping[str, str]) -> bool:
    """Recurrent layers, and a sliding window, forget what came before their last token."""
    if is_recurrent(metadata):
        return True
    architecture = metadata.get("general.architecture")
    window = metadata.get(
        f"{architecture}.attention.sliding_window", architecture in _SLIDE_BY_DEFAULT
    )
    return bool(window) and options.get("swa-full") != "true"


def state_size(
    metadata: Mapping[str, Any], options: Mapping[str, str], tokens: int, checkpoints: int
) -> int:
    def cache_for(context: int) -> int:
        types = {name: value for name, value in options.items() if name.startswith("cache-type")}
        return footprint(metadata, 0, types | {"ctx-size": str(context), "parallel": "1"}).cache

    try:
        return cache_for(max(tokens, 1)) + checkpoints * cache_for(1)
    except (LookupError, TypeError, ValueError, ArithmeticError):
        return 0


def room_for_states(options: Mapping[str, str]) -> float:
    if options.get("cache-ram") == "-1":
        return math.inf
    return _USABLE_ROOM * (number(options, "cache-ram", _DEFAULT_ROOM_MIB) << 20)
