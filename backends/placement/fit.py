"""What llama.cpp's `fit` does to a model that is too large for its GPUs.

It first cuts the context, as far as `fit-ctx`, and then moves layers or experts to the host.
"""

import re
from collections.abc import Mapping, Sequence

from backends.hardware.devices import Device
from backends.hardware.memory import HOST, MIB
from backends.placement.estimate import FIT_CONTEXT, OFF, Footprint, number

AGENT_CONTEXT = 32768
"""A coding agent's instructions and tools, and the first files that it reads, take this much."""
_MARGIN_MIB = 1024


def cuts_context(options: Mapping[str, str]) -> bool:
    """Even `ctx-size = 0` prevents it, by asking for the whole trained context."""
    return _is_on(options) and "ctx-size" not in options and "kv-unified-per-slot" not in options


def moves_layers(options: Mapping[str, str], devices: Sequence[Device]) -> bool:
    """`fit` gives up on layers as soon as the user has placed any tensor."""
    places_tensors = (
        options.get("n-gpu-layers", "auto") not in ("auto", "-1")
        or options.get("override-tensor")
        or keeps_experts(options)
    )
    splits_cards = len(devices) > 1 and (
        options.get("split-mode") == "row" or any(listed_numbers(options, "tensor-split"))
    )
    return bool(devices) and _is_on(options) and not places_tensors and not splits_cards


def keeps_experts(options: Mapping[str, str]) -> bool:
    """Whether the user keeps some experts on the host."""
    return options.get("cpu-moe") == "true" or number(options, "n-cpu-moe") > 0


def margins(options: Mapping[str, str], devices: Sequence[Device]) -> dict[str, int]:
    """The bytes that `fit` leaves free, by memory pool."""
    if not (cuts_context(options) or moves_layers(options, devices)):
        return {}
    given = listed_numbers(options, "fit-target")
    mibs = given * len(devices) if len(given) == 1 else given + [_MARGIN_MIB] * len(devices)
    pairs = zip(devices, mibs, strict=False)
    return {device.pool: int(mib * MIB) for device, mib in pairs if device.pool != HOST}


def least_context(options: Mapping[str, str], size: Footprint) -> int:
    """The fewest tokens that a slot may be left with."""
    if not cuts_context(options):
        return size.context
    return min(size.context, number(options, "fit-ctx", FIT_CONTEXT))


def with_slot_context(options: Mapping[str, str], tokens: int) -> dict[str, str]:
    """The options with a `ctx-size` that gives each slot this many tokens, unless it is fixed."""
    if not cuts_context(options) or not tokens:
        return dict(options)
    caches = 1 if options.get("kv-unified") == "true" else number(options, "parallel") or 1
    return {**options, "ctx-size": str(tokens * caches)}


def listed_numbers(options: Mapping[str, str], name: str) -> list[float]:
    parts = re.findall(r"[0-9]{1,12}(?:\.[0-9]*)?|\.[0-9]+", options.get(name, ""))
    return [float(part) for part in parts]


def _is_on(options: Mapping[str, str]) -> bool:
    return options.get("fit") not in OFF and options.get("split-mode") != "tensor"
