"""What a finished load took, and whether the model got less than it should have. It blocks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from backends.hardware.memory import HOST
from backends.placement import measured
from backends.placement.demand import GPU_CONTEXT
from backends.placement.estimate import PROCESS, number
from backends.placement.fit import AGENT_CONTEXT
from backends.placement.load_log import LoadLog, read_load
from backends.placement.offload import borrowed
from backends.placement.plan import Placement, machine_bytes
from backends.programs.command import own_command

Cause = Literal["no_gpu", "neighbours", "too_large", "memory_taken"]
_NEARLY_ALL = 0.95
_SMALLER = (
    "A smaller quantisation, or `cache-type-k` and `cache-type-v` of `q8_0`, would take less."
)


class Shortfall(NamedTuple):
    cause: Cause
    warning: str


@dataclass(frozen=True)
class Outcome:
    needs: Mapping[str, int] = field(default_factory=dict)
    """Bytes by memory pool."""
    layers: int = 0
    """It is 0 if the log does not say."""
    gpu_layers: int = 0
    shortfall: Shortfall | None = None


def check_load(
    placement: Placement, pid: int, log: Sequence[str], context: int, neighbours: Sequence[str]
) -> Outcome:
    """`neighbours` are the other models that were on its GPUs when it loaded. Never raises."""
    load, resident = read_load(log), measured.resident(pid)
    needs = _needs(placement, load, resident) if resident else dict(placement.needs)
    shortfall = _fallback(placement, load) or _squeeze(placement, load, needs, context, neighbours)
    # A load that was cut down says nothing of what the model should be given the next time.
    was_cut = shortfall or (placement.devices and context < placement.whole_context)
    is_whole_measurement = resident and (load.buffers or needs.keys() == {HOST})
    if placement.key and is_whole_measurement and not was_cut:
        measured.remember(placement.cache, placement.key, needs)
    return Outcome(needs, load.layers, 0 if load.is_all_on_host else load.gpu_layers, shortfall)


def _needs(placement: Placement, load: LoadLog, resident: int) -> dict[str, int]:
    if load.is_all_on_host:
        return {HOST: resident}
    needs = dict(placement.needs)
    for gpu in placement.gpus:
        if gpu.pool in needs.keys() - {HOST} and gpu.name in load.buffers:
            needs[gpu.pool] = load.buffers[gpu.name] + GPU_CONTEXT
    shared = borrowed(needs, placement.gpus, machine_bytes())
    # Some drivers' buffers are pages of the process, and so are in its resident size already.
    needs[HOST] = max(resident, PROCESS + load.host_bytes + shared) if shared else resident
    return needs


def _fallback(placement: Placement, load: LoadLog) -> Shortfall | None:
    if placement.options.get("n-gpu-layers") == "0":
        return None
    fault = f" Its log says: {load.backend_fault}" if load.backend_fault else ""
    if backend := placement.unused_backend:
        fix = f"`{own_command()} install --backend {backend}` gets a build for it."
        lists_none = "It runs on the CPU, because its llama-server does not see this machine's GPU."
        return Shortfall("no_gpu", f"{lists_none}{fault or ' ' + fix}")
    was_moved = load.layers and not load.gpu_layers
    if placement.devices and load.is_all_on_host and not was_moved:
        unused = f"It runs on the CPU, because llama.cpp could not use {_names(placement)}."
        return Shortfall("no_gpu", f"{unused}{fault or ' Check the driver.'}")
    return None


def _squeeze(
    placement: Placement,
    load: LoadLog,
    needs: Mapping[str, int],
    context: int,
    neighbours: Sequence[str],
) -> Shortfall | None:
    if not (loss := _loss(placement, load, needs, context, bool(neighbours))):
        return None
    where = _names(placement)
    if neighbours:
        return Shortfall(
            "neighbours",
            f"{loss}, because it shares {where} with {', '.join(neighbours)}. "
            "It is loaded again when that changes.",
        )
    if placement.fits_context or (placement.fits_layers and placement.moves_layers):
        return Shortfall(
            "memory_taken",
            f"{loss}, because {where} had too little free memory when it loaded. "
            "If another program holds some, end that and unload the model.",
        )
    return Shortfall("too_large", f"{loss}, because it is too large for {where}. {_SMALLER}")


def _loss(
    placement: Placement, load: LoadLog, needs: Mapping[str, int], context: int, is_shared: bool
) -> str:
    """What llama.cpp took from the model to make it fit. What the preset asked for is no loss."""
    if placement.moves_layers and load.gpu_layers < load.layers:
        return f"Only {load.gpu_layers} of its {load.layers} layers are on the GPU"
    if load.overflowing:
        return f"The experts of {load.overflowing} of its {load.layers} layers are on the CPU"
    # Older builds divide the whole context among the slots, however much room there is.
    slots = number(placement.options, "parallel") or 1
    has_all = context >= placement.whole_context or context * slots == placement.whole_context
    if has_all or not placement.devices:
        return ""
    pools = placement.needs.keys() - {HOST}
    got_less = any(needs.get(pool, 0) < placement.needs[pool] * _NEARLY_ALL for pool in pools)
    floor = number(placement.options, "fit-ctx", AGENT_CONTEXT)
    if context < floor or (is_shared and got_less):
        return f"Its context was cut from {placement.whole_context:,} to {context:,} tokens"
    return ""


def _names(placement: Placement) -> str:
    return " and ".join(placement.devices)
