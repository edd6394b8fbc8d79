"""Settings that some builds of llama-server refuse, translated into forms that they accept."""

import math
from collections.abc import Mapping
from typing import Any

from backends.programs.flags import Flags
from backends.workers.drafts import with_draft_type

_WINDOWS = ("repeat_last_n", "dry_penalty_last_n")
# Older builds treat a value beyond these bounds as the bound itself. Newer ones refuse it.
_BOUNDS: dict[str, tuple[float, float]] = {
    "n_predict": (-1, math.inf),
    "n_keep": (-1, math.inf),
    "t_max_predict_ms": (-1, math.inf),
    "n_cache_reuse": (0, math.inf),
    "n_indent": (0, math.inf),
    "adaptive_decay": (0, 0.99),
}

_LOAD_SWITCHES = ("mmap", "mlock", "direct-io")
_LOAD_MODES: dict[str, dict[str, str]] = {
    "auto": {},
    "none": {"mmap": "false"},
    "mmap": {"mmap": "true"},
    "mlock": {"mmap": "false", "mlock": "true"},
    "mmap+mlock": {"mmap": "true", "mlock": "true"},
    "dio": {"direct-io": "true"},
}
# Each of these became one flag for each kind of n-gram lookup.
_SPLIT_FLAGS = {
    f"spec-ngram-{part}": [f"spec-ngram-{kind}-{part}" for kind in ("simple", "map-k", "map-k4v")]
    for part in ("size-n", "size-m", "min-hits")
}


def equivalent_fields(body: Mapping[str, Any], context_size: int) -> dict[str, Any]:
    """A request that means the same to every build.

    A value that has no equivalent is left for the worker to accept or refuse.
    """
    fields = dict(body)
    for name in _WINDOWS:
        # A worker allocates the whole window, however little of it the context can fill.
        window = fields.get(name, 0)
        if (
            type(window) in (int, float)
            and context_size
            and (window == -1 or window > context_size)
        ):
            fields[name] = context_size
    for name, (low, high) in _BOUNDS.items():
        if type(fields.get(name)) in (int, float):
            fields[name] = min(max(fields[name], low), high)
    if fields.get("dry_sequence_breakers") == []:
        fields["dry_sequence_breakers"] = [""]  # The sampler skips an empty breaker.
    return fields


def equivalent_options(options: Mapping[str, str], flags: Flags) -> dict[str, str]:
    """The options, with each flag that the build lacks replaced by those it has for the same thing.

    It blocks.
    """
    kept: dict[str, str] = {}
    replacements: dict[str, str] = {}
    for name, value in options.items():
        others = None if name in flags else _replacements_for(name, options)
        if others is not None and all(other in flags for other in others):
            replacements |= others
        else:
            kept[name] = value
    return with_draft_type(replacements | kept, flags)


def _replacements_for(name: str, options: Mapping[str, str]) -> dict[str, str] | None:
    if name in _LOAD_SWITCHES:
        return {"load-mode": _load_mode(options)}
    if name == "load-mode":
        return _LOAD_MODES.get(options[name])
    if name in _SPLIT_FLAGS:
        return dict.fromkeys(_SPLIT_FLAGS[name], options[name])
    return None


def _load_mode(options: Mapping[str, str]) -> str:
    if options.get("direct-io") == "true":
        return "dio"
    if options.get("mlock") == "true":
        return "mlock" if options.get("mmap") == "false" else "mmap+mlock"
    return {"true": "mmap", "false": "none"}.get(options.get("mmap", ""), "auto")
