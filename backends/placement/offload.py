"""Which memory pools a model's memory comes from, by llama.cpp's rules for offloading."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from backends.errors import TooLarge
from backends.hardware.devices import Device
from backends.hardware.memory import HOST, Memory, size_text
from backends.placement.estimate import PROCESS, Footprint, number
from backends.placement.fit import keeps_experts, listed_numbers, moves_layers

# The input embeddings stay on the host, and they are up to this share of a file.
_INPUT_SHARE = 0.35
_OVERFLOW_VARIABLES = (
    "GGML_CUDA_ENABLE_UNIFIED_MEMORY",
    "GGML_VK_ALLOW_SYSMEM_FALLBACK",
    "GGML_VK_PREFER_HOST_MEMORY",
)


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
    given = listed_numbers(options, "tensor-split")[: len(devices)]
    if any(given):
        return given
    return [float(device.memory.total) for device in devices]


def spread(
    size: Footprint, devices: Sequence[Device], options: Mapping[str, str]
) -> dict[str, int]:
    """Bytes by memory pool, with every layer where the settings put it."""
    offloaded = _offloaded(size, options, size.weights, size.cache) + size.compute
    if options.get("mmproj-offload") != "false":
        offloaded += size.projector
    if options.get("n-gpu-layers-draft") != "0" and options.get("device-draft") != "none":
        offloaded += size.draft
    needs = Counter({HOST: PROCESS + size.total})
    for memory_pool, share in shares(devices, options).items():
        if memory_pool != HOST:
            needs[memory_pool] += int((offloaded + size.logits) * share)
            needs[HOST] -= int(offloaded * share)
    return dict(needs)


def borrowed(needs: Mapping[str, int], devices: Sequence[Device], machine: int) -> int:
    """The bytes of these needs that integrated GPUs take from the host's memory."""
    return sum(
        max(needs.get(device.pool, 0) - own_memory(device, machine), 0)
        for device in devices
        if device.integrated
    )


def own_memory(device: Device, machine: int) -> int:
    """The bytes that a device adds to the host's. What it has beyond the `machine`'s is its own."""
    if device.pool == HOST or not device.may_own_memory:
        return 0
    return max(device.memory.total - machine, 0) if device.integrated else device.memory.total


def check_fits(
    name: str,
    size: Footprint,
    devices: Sequence[Device],
    options: Mapping[str, str],
    env: Mapping[str, str],
    memory: Mapping[str, Memory],
    machine: int,
) -> None:
    """Refuse a model only if a lower bound of its needs is above what could ever be free."""
    if options.get("rpc"):
        return
    for totals, needed, fix in _lower_bounds(size, devices, options, env, memory[HOST], machine):
        if needed > sum(totals.values()):
            has = " and ".join(f"{where} has {size_text(total)}" for where, total in totals.items())
            raise TooLarge(
                f"{name} needs at least {size_text(needed)}, but {has} in all "
                f"(its weights are {size_text(size.weights)} "
                f"and its KV cache at least {size_text(size.least_cache)}); {fix}"
            )


def _lower_bounds(
    size: Footprint,
    devices: Sequence[Device],
    options: Mapping[str, str],
    env: Mapping[str, str],
    host: Memory,
    machine: int,
) -> Iterator[tuple[dict[str, int], int, str]]:
    """Each is the sizes of some memory pools, the bytes that they must hold, and the fix if not."""
    used = shares(devices, options)
    gpus = [device for device in devices if device.pool in used.keys() - {HOST}]
    least = size.weights + size.least_cache
    smaller = "use a smaller quantisation, or lower `ctx-size`"
    separate = {gpu.pool: own for gpu in gpus if (own := own_memory(gpu, machine))}
    yield {HOST: host.total, **separate}, least, f"{smaller}, or raise the memory limit"

    may_overflow = any(variable in env for variable in _OVERFLOW_VARIABLES)
    # Which tensors a pattern keeps on the host is not known here.
    if moves_layers(options, devices) or may_overflow or options.get("override-tensor") or not gpus:
        return
    most = _offloaded(size, options, size.weights, size.least_cache, experts=False)
    yield {HOST: host.total}, least - most, f"raise `n-gpu-layers`, {smaller}"

    if keeps_experts(options) or HOST in used:
        return
    pinned = _offloaded(size, options, int(size.weights * (1 - _INPUT_SHARE)), size.least_cache)
    fix = f"set `n-gpu-layers = auto` with `fit` on and no `tensor-split`, {smaller}"
    yield {gpu.pool: gpu.memory.total for gpu in gpus}, pinned, fix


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
