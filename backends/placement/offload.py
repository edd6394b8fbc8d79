"""Which pools a model's memory comes from, by llama.cpp's rules for offloading."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

from backends.errors import TooLarge
from backends.hardware.devices import Device
from backends.hardware.memory import HOST, MIB, Memory, size_text
from backends.placement.estimate import OFF, PROCESS, Footprint, number

GPU_CONTEXT = 256 * MIB
"""What a driver takes on each card for a process. No log line shows it."""

_FIT_MARGIN_MIB = 1024
# The input embeddings stay on the host, and they are up to this share of a file.
_INPUT_SHARE = 0.35
_OVERFLOW_VARIABLES = (
    "GGML_CUDA_ENABLE_UNIFIED_MEMORY",
    "GGML_VK_ALLOW_SYSMEM_FALLBACK",
    "GGML_VK_PREFER_HOST_MEMORY",
)


def spills(options: Mapping[str, str]) -> bool:
    """Whether llama.cpp itself moves what does not fit to the host."""
    return options.get("n-gpu-layers", "auto") in ("auto", "-1") and options.get("fit") not in OFF


def shares(devices: Sequence[Device], options: Mapping[str, str]) -> dict[str, float]:
    """The part of the offloaded memory that goes to each pool."""
    weights = [float(device.memory.total) for device in devices]
    if options.get("split-mode") == "none":
        weights = [float(index == number(options, "main-gpu")) for index in range(len(devices))]
    elif split := re.findall(r"[0-9]{1,12}(?:\.[0-9]*)?|\.[0-9]+", options.get("tensor-split", "")):
        given = [float(part) for part in split[: len(devices)]]
        weights = given if any(given) else weights
    result: dict[str, float] = {}
    for device, weight in zip(devices, weights, strict=False):
        if weight:
            result[device.pool] = result.get(device.pool, 0) + weight / sum(weights)
    return result


def spread(
    size: Footprint,
    devices: Sequence[Device],
    options: Mapping[str, str],
    memory: Mapping[str, Memory],
) -> dict[str, int]:
    """Bytes by pool for a load with nothing else in its way, before `with_shared`."""
    whole = size.weights + size.cache + size.compute + size.projector + size.draft
    offloaded = _offloaded(size, options, size.weights, size.cache) + size.compute
    offloaded += size.projector * (options.get("mmproj-offload") != "false")
    offloaded += size.draft * (
        options.get("n-gpu-layers-draft") != "0" and options.get("device-draft") != "none"
    )
    needs = Counter({HOST: PROCESS + whole})
    for pool, share in shares(devices, options).items():
        if pool == HOST:
            continue
        part = int(offloaded * share)
        margin = number(options, "fit-target", _FIT_MARGIN_MIB) * MIB if spills(options) else 0
        overhead = GPU_CONTEXT + int(size.logits * share)
        part = min(part, max(memory[pool].total - margin - overhead, 0))
        needs[pool] += part + overhead
        needs[HOST] -= part
    return dict(needs)


def with_shared(
    needs: Mapping[str, int], devices: Sequence[Device], machine: int, resident: bool
) -> dict[str, int]:
    """Count on the host too what integrated GPUs take of it. `resident` says that the host's need was measured."""
    host = needs[HOST]
    for device in devices:
        if not device.integrated:
            continue
        # What a device has beyond the `machine`'s memory must be its own.
        own = max(device.memory.total - machine, 0) if device.may_own_memory else 0
        taken = max(needs.get(device.pool, 0) - own, 0)
        # Metal's buffers are pages of the process, so its resident size may hold them already.
        host = max(host, PROCESS + taken) if resident and device.apple else host + taken
    return {**needs, HOST: host}


def check_fits(
    name: str,
    size: Footprint,
    devices: Sequence[Device],
    options: Mapping[str, str],
    env: Mapping[str, str],
    memory: Mapping[str, Memory],
) -> None:
    """Refuse a model only if a lower bound of its needs is above what the pools could ever give."""
    if options.get("rpc"):
        return
    pools = shares(devices, options)
    gpus = [pool for pool in pools if pool != HOST]
    least = size.weights + size.least_cache
    smaller = "use a smaller quantisation, or lower `ctx-size`"
    borrowed = {device.pool for device in devices if not device.may_own_memory}
    separate = [pool for pool in gpus if pool not in borrowed]
    bounds = [([HOST, *separate], least, f"{smaller}, or raise the memory limit")]
    movable = options.get("override-tensor") or any(
        variable in env for variable in _OVERFLOW_VARIABLES
    )
    if gpus and not spills(options):
        most = _offloaded(size, options, size.weights, size.least_cache, experts=False)
        bounds.append(([HOST], 0 if movable else least - most, f"raise `n-gpu-layers`, {smaller}"))
        if not movable and HOST not in pools:
            pinned = _offloaded(
                size, options, int(size.weights * (1 - _INPUT_SHARE)), size.least_cache
            )
            unsure = options.get("cpu-moe") == "true" or number(options, "n-cpu-moe")
            bounds.append(
                (
                    gpus,
                    0 if unsure else pinned,
                    f"set `n-gpu-layers = auto` with `fit` on, {smaller}",
                )
            )
    for where, needed, fix in bounds:
        if needed > sum(memory[pool].total for pool in where):
            has = " and ".join(f"{pool} has {size_text(memory[pool].total)}" for pool in where)
            raise TooLarge(
                f"{name} needs at least {size_text(needed)}, but {has} in all (its weights are "
                f"{size_text(size.weights)} and its KV cache at least {size_text(size.least_cache)}); {fix}"
            )


def _offloaded(
    size: Footprint, options: Mapping[str, str], weights: int, cache: int, experts: bool = True
) -> int:
    layers = min(number(options, "n-gpu-layers", size.layers) / size.layers, 1)
    kept = (
        1
        if options.get("cpu-moe") == "true"
        else min(number(options, "n-cpu-moe") / size.layers, 1)
    )
    # Layers are offloaded from the last, and experts kept from the first.
    kept = max(kept - (1 - layers), 0) * size.experts * experts
    return int(weights * (layers - kept) + cache * layers * (options.get("kv-offload") != "false"))
