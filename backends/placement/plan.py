"""Where a worker runs, and how much memory it takes there. Everything here blocks."""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from backends.cache import Cache
from backends.errors import BackendError
from backends.gguf.whole import gguf_paths, require_whole
from backends.hardware.devices import Device, list_devices
from backends.hardware.memory import HOST, Memory, host_memory
from backends.hub.fetch import fetch_files
from backends.placement import measured
from backends.placement.choice import choose_devices, settings_from_variables
from backends.placement.context import with_context
from backends.placement.estimate import estimate
from backends.placement.offload import GPU_CONTEXT, check_fits, spills, spread, with_shared
from backends.programs.binaries import default_binary_for
from backends.spec import WorkerSpec

_OUT_OF_MEMORY = re.compile(
    r"out of (device |host )?memory|OutOf(Device|Host)?Memory|OUT_OF_(DEVICE|HOST)_MEMORY"
    r"|bad_alloc|MemoryError|(failed|unable) to allocate|cannot allocate memory"
    r"|insufficient memory|CUBLAS_STATUS_ALLOC_FAILED|cudaMalloc failed"
    r"|memory allocation of size [0-9]+ failed|SIGKILL|signal 9\b|status (-9|137)\b",
    re.IGNORECASE,
)
_OFFLOADED = re.compile(r"offloaded (?P<offloaded>[0-9]+)/(?P<layers>[0-9]+) layers")


@dataclass(frozen=True)
class Placement:
    cache: Cache
    binary: str
    backend: str
    devices: tuple[str, ...]
    options: Mapping[str, str] = field(repr=False)
    """With local files, and the flags that keep llama.cpp to `devices`."""
    env: Mapping[str, str] = field(repr=False)
    """Additions to the process's environment."""
    needs: Mapping[str, int]
    """Bytes for one replica by memory pool, never more than its total."""
    memory: Mapping[str, Memory]
    """Each memory pool of `needs`, when this was made."""
    key: str = ""
    """What a measurement of this load is kept under."""
    measured: bool = False
    """Whether `needs` comes from an earlier load."""
    integrated: tuple[Device, ...] = ()
    """Those of the devices whose memory is the host's too."""


def place(
    cache: Cache, spec: WorkerSpec, default_binary: str | None, host_limit: int | None = None
) -> Placement:
    """Install and download what a worker needs, and say where it goes.

    Raises TooLarge if it can never fit.
    """
    binary = default_binary_for(cache, spec, default_binary)
    choose_devices(spec, binary)  # A missing device is reported before a long download.
    options = dict(spec.options)
    if token := dict(spec.env).get("HF_TOKEN"):
        options.setdefault("hf-token", token)
    local = fetch_files(cache, options)
    for path in gguf_paths(local):
        if os.path.exists(path):  # The worker may have yet to download it.
            require_whole(path)
    return plan(cache, spec, binary, local, host_limit)


def plan(
    cache: Cache,
    spec: WorkerSpec,
    binary: str,
    options: Mapping[str, str],
    host_limit: int | None = None,
) -> Placement:
    """`place`, for a binary and files that are at hand."""
    env = dict(spec.env)
    choice = choose_devices(spec, binary)
    if choice.devices:  # Their free memory has changed since the last listing.
        choice = choose_devices(spec, binary, fresh=True)
    devices = choice.devices
    memory = {device.pool: device.memory for device in devices}
    memory[HOST] = host_memory(host_limit)
    options = with_context(spec, options, binary, devices, memory[HOST].total) | dict(choice.flags)
    settings = settings_from_variables(env) | options

    size = estimate(settings)
    key = _measurement_key(binary, settings, env, devices)
    known = measured.recall(cache, key) or {}
    if not known.keys() <= memory.keys():
        known = {}
    is_known_to_fit = bool(known) and _within_totals(known, memory) == known
    if not is_known_to_fit:
        check_fits(spec.id, size, devices, settings, {**os.environ, **env}, memory)
    needs = spread(size, devices, settings, memory) | known
    needs = with_shared(needs, devices, host_memory(None).total, resident=bool(known))
    return Placement(
        cache,
        binary,
        devices[0].backend if devices else "cpu",
        tuple(device.name for device in devices),
        options,
        env,
        needs=_within_totals(needs, memory),
        memory={memory_pool: memory[memory_pool] for memory_pool in needs},
        key=key,
        measured=bool(known),
        integrated=tuple(device for device in devices if device.integrated),
    )


def measure(placement: Placement, pid: int, log: Sequence[str]) -> Mapping[str, int]:
    """What a finished load took by memory pool, which the next `place` uses. Never raises."""
    host = measured.resident(pid)
    if not host:
        return placement.needs
    lines = measured.last_load(log)
    found = {HOST: host}
    if placement.needs.keys() - {HOST}:
        with suppress(BackendError):
            found |= _on_gpus(placement, lines)
    # Metal shows no drop in free memory to another process, so it may keep the estimate.
    unmeasurable = {device.pool for device in placement.integrated if device.apple}
    is_complete = found.keys() >= placement.needs.keys() - unmeasurable
    if placement.key and is_complete and not _was_squeezed(placement, lines):
        measured.remember(placement.cache, placement.key, found)
    needs = {**placement.needs, **found}
    return with_shared(needs, placement.integrated, host_memory(None).total, resident=True)


def is_out_of_memory(message: str) -> bool:
    """Whether the report of a failed load points at memory.

    The kernel ends a process that has too much by SIGKILL.
    """
    return bool(_OUT_OF_MEMORY.search(message))


def _measurement_key(
    binary: str, settings: Mapping[str, str], env: Mapping[str, str], devices: Sequence[Device]
) -> str:
    # Measurements in users' caches name an Apple GPU by the host's memory pool.
    memory_pools = [(device.name, HOST if device.apple else device.pool) for device in devices]
    return measured.load_key(binary, settings, env, memory_pools)


def _within_totals(needs: Mapping[str, int], memory: Mapping[str, Memory]) -> dict[str, int]:
    return {name: min(need, memory[name].total) for name, need in needs.items()}


def _was_squeezed(placement: Placement, lines: Sequence[str]) -> bool:
    """A load that llama.cpp fitted in beside others says nothing of what the model should get."""
    if not placement.devices or not spills(placement.options):
        return False
    counts = filter(None, map(_OFFLOADED.search, lines))
    return any(count["offloaded"] != count["layers"] for count in counts)


def _on_gpus(placement: Placement, lines: Sequence[str]) -> dict[str, int]:
    logged = measured.buffers(lines)
    on_gpus = placement.needs.keys() - {HOST}
    took = {}
    for device in list_devices(placement.binary, placement.env, fresh=not logged):
        memory_pool = device.pool
        if device.name not in placement.devices or memory_pool not in on_gpus:
            continue
        need = placement.needs[memory_pool]
        free_before = placement.memory[memory_pool].free
        drop = free_before - device.memory.free
        if logged:
            took[memory_pool] = logged[device.name] + GPU_CONTEXT
        elif need <= free_before and need / 2 <= drop <= need * 2:
            # Any other drop is more likely the trace of a worker that came or went meanwhile.
            took[memory_pool] = drop
    return took
