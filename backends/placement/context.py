"""The context that `max-ctx-size = auto` gives a model. Everything here blocks.

Only total memory counts, never what is free, so a model gets the same settings at every start.
"""

from bisect import bisect_right
from collections.abc import Mapping, Sequence

from backends.gguf.purpose import with_model_defaults
from backends.hardware.devices import Device
from backends.hardware.memory import GIB
from backends.placement.choice import settings_from_variables
from backends.placement.estimate import PROCESS, estimate
from backends.placement.fit import AGENT_CONTEXT, moves_layers
from backends.programs.flags import binary_flags
from backends.spec import AUTO_CONTEXT, WorkerSpec

STEP = 4096
_RESERVED_SHARE, _LEAST_RESERVE = 0.1, GIB
_CONTEXT_SHARE = 1 / 3
"""What a context beyond an agent's may take of the memory that the weights leave.

The rest is for other models, saved prompts and the user's own programs.
"""


def with_context(
    spec: WorkerSpec,
    options: Mapping[str, str],
    binary: str | None,
    devices: Sequence[Device],
    host_bytes: int,
) -> dict[str, str]:
    """The options with the model's defaults. `ctx-size` stays unset if llama.cpp is to fit it."""
    options = with_model_defaults(options, spec.max_context)
    if spec.max_context != AUTO_CONTEXT or "ctx-size" in options:
        return options
    settings = settings_from_variables(dict(spec.env)) | options
    if "ctx-size" in settings:
        return options | {"ctx-size": settings["ctx-size"]}
    if not (trained := estimate(settings).context):
        return options  # The model has yet to be downloaded, or cannot be read.

    gpus = [device for device in devices if not device.software]
    card_bytes = sum(gpu.memory.total for gpu in gpus if not gpu.integrated)
    context = _largest_context(settings, trained, host_bytes + card_bytes)
    if gpus and context >= min(trained, AGENT_CONTEXT):
        if card_bytes and binary and moves_layers(settings, gpus) and "fit" in binary_flags(binary):
            return options
        # More than an agent needs is not worth pushing layers off the GPU.
        on_gpus = _largest_context(settings, trained, sum(gpu.memory.total for gpu in gpus))
        context = min(context, max(on_gpus, AGENT_CONTEXT))
    return options | {"ctx-size": str(context)}


def _largest_context(settings: Mapping[str, str], trained: int, memory: int) -> int:
    """The least is returned even if it does not fit, since the load then says what is lacking."""
    usable = memory - max(memory * _RESERVED_SHARE, _LEAST_RESERVE)

    def is_too_large(context: int) -> bool:
        size = estimate({**settings, "ctx-size": str(context)})
        need, fixed = PROCESS + size.total, PROCESS + size.weights + size.projector
        is_greedy = context > AGENT_CONTEXT and need - fixed > (memory - fixed) * _CONTEXT_SHARE
        return need > usable or is_greedy

    if not is_too_large(trained):
        return trained
    steps = bisect_right(range(STEP, trained, STEP), False, key=is_too_large)
    return min(max(steps, 1) * STEP, trained)
