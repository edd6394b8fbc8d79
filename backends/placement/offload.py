"""Which memory pools a model's memory comes from, by llama.cpp's rules for offloading."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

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
    """The part of the offloaded memory that goes to each memory pool."""
    weights = _split(devices, options)
    result: dict[str, float] = {}
    for device, weight in zip(devices, weights, strict=False):
        if weight:
            result[device.pool] = result.get(device.pool, 0) + weight / sum(weights)
    return result


def _split(devices: Sequence[Device], options: Mapping[str, str]) -> list[float]:
    if options.get("split-mode") == "none":
        main = number(options, "main-gpu")
        return [1.0 if index == main else 0.0 for index in range(len(devices))]
    parts = re.findall(r"[0-9]{1,12}(?:\.[0-9]*)?|\.[0-9]+", options.get("tensor-split", ""))
    given = [float(part) for part in parts[: len(devices)]]
    if any(given):
        return given
    return [float(device.memory.total) for device in devices]


def spread(
    size: Footprint,
    devices: Sequence[Device],
    options: Mapping[str, str],
    memory: Mapping[str, Memory],
) -> dict[str, int]:
    """Bytes by memory pool for a load with nothing else in its way, before `with_shared`."""
    offloaded = _offloaded(size, options, size.weights, size.cache) + size.compute
    if options.get("mmproj-offload") != "false":
        offloaded += size.projector
    if options.get("n-gpu-layers-draft") != "0" and options.get("device-draft") != "none":
        offloaded += size.draft
    margin = number(options, "fit-target", _FIT_MARGIN_MIB) * MIB if spills(options) else 0
    needs = Counter({HOST: PROCESS + size.total})
    for memory_pool, share in shares(devices, options).items():
        if memory_pool == HOST:
            continue
        overhead = GPU_CONTEXT + int(size.logits * share)
        room = max(memory[memory_pool].total - margin - overhead, 0)
        part = min(int(offloaded * share), room)
        needs[memory_pool] += part + overhead
        needs[HOST] -= part
    return dict(needs)


def with_shared(
    needs: Mapping[str, int], devices: Sequence[Device], machine: int, resident: bool
) -> dict[str, int]:
    """Count on the host too what integrated GPUs take of it.

    `resident` says that the host's need was measured.
    """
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
    """Refuse a model only if a lower bound of its needs is above what could ever be free."""
    if options.get("rpc"):
        return
    for memory_pools, needed, fix in _lower_bounds(size, devices, options, env):
        totals = {memory_pool: memory[memory_pool].total for memory_pool in memory_pools}
        if needed > sum(totals.values()):
            has = " and ".join(f"{where} has {size_text(total)}" for where, total in totals.items())
            raise TooLarge(
                f"{name} needs at least {size_text(needed)}, but {has} in all "
                f"(its weights are {size_text(size.weights)} "
                f"and its KV cache at least {size_text(size.least_cache)}); {fix}"
            )


def _lower_bounds(
    size: Footprint, devices: Sequence[Device], options: Mapping[str, str], env: Mapping[str, str]
) -> Iterator[tuple[list[str], int, str]]:
    """Each is some memory pools, the bytes that they must hold together, and the fix if not."""
    used = shares(devices, options)
    gpus = [memory_pool for memory_pool in used if memory_pool != HOST]
    least = size.weights + size.least_cache
    smaller = "use a smaller quantisation, or lower `ctx-size`"
    borrowed = {device.pool for device in devices if not device.may_own_memory}
    separate = [gpu for gpu in gpus if gpu not in borrowed]
    yield [HOST, *separate], least, f"{smaller}, or raise the memory limit"

    may_overflow = any(variable in env for variable in _OVERFLOW_VARIABLES)
    is_movable = spills(options) or may_overflow or options.get("override-tensor")
    if is_movable or not gpus:
        return
    most = _offloaded(size, options, size.weights, size.least_cache, experts=False)
    yield [HOST], least - most, f"raise `n-gpu-layers`, {smaller}"

    keeps_experts = options.get("cpu-moe") == "true" or number(options, "n-cpu-moe")
    if keeps_experts or HOST in used:
        return
    pinned = _offloaded(size, options, int(size.weights * (1 - _INPUT_SHARE)), size.least_cache)
    yield gpus, pinned, f"set `n-gpu-layers = auto` with `fit` on, {smaller}"


def _offloaded(
    size: Footprint, options: Mapping[str, str], weights: int, cache: int, experts: bool = True
) -> int:
    layers = min(number(options, "n-gpu-layers", size.layers) / size.layers, 1)
    kept = _experts_kept(size, options, layers) if experts else 0
    if options.get("kv-offload") == "false":
        cache = 0
    return int(weights * (layers - kept) + cache * layers)


def _experts_kept(size: Footprint, options: Mapping[str, str], offloaded_layers: float) -> float:
    """The share of the weights that stays on the host although its layers are offloaded."""
    kept_layers = min(number(options, "n-cpu-moe") / size.layers, 1)
    if options.get("cpu-moe") == "true":
        kept_layers = 1
    # Layers are offloaded from the last, and experts kept from the first.
    return max(kept_layers - (1 - offloaded_layers), 0) * size.experts
