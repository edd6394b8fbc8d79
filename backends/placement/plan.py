"""Where a worker runs, and how much memory it takes there. Everything here blocks."""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from backends.cache import Cache
from backends.errors import BackendError
from backends.hardware import drivers
from backends.hardware.devices import Device, devices_text, list_devices
from backends.hardware.memory import HOST, Memory, host_memory
from backends.hub.fetch import fetch_files
from backends.placement import measured
from backends.placement.estimate import estimate
from backends.placement.offload import GPU_CONTEXT, check_fits, spills, spread, with_shared
from backends.programs.binaries import default_binary_for
from backends.programs.flags import known_flags
from backends.spec import WorkerSpec

# The projector and a draft model pick their devices by themselves.
_NO_GPU = {"device": "none", "n-gpu-layers": "0", "device-draft": "none", "mmproj-offload": "false"}
_OUT_OF_MEMORY = re.compile(
    r"out of (device |host )?memory|OutOf(Device|Host)?Memory|OUT_OF_(DEVICE|HOST)_MEMORY|bad_alloc|MemoryError"
    r"|(failed|unable) to allocate|cannot allocate memory|insufficient memory|CUBLAS_STATUS_ALLOC_FAILED"
    r"|cudaMalloc failed|memory allocation of size [0-9]+ failed|SIGKILL|signal 9\b|status (-9|137)\b",
    re.IGNORECASE,
)
_BEST_FIRST = ("cuda", "rocm", "metal", "vulkan")
_OFFLOADED = re.compile(r"offloaded ([0-9]+)/([0-9]+) layers")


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
    """Bytes for one replica by pool, never more than the pool's total."""
    memory: Mapping[str, Memory]
    """Each pool of `needs`, when this was made."""
    key: str = ""
    """What a measurement of this load is kept under."""
    measured: bool = False
    """Whether `needs` comes from an earlier load."""
    integrated: tuple[Device, ...] = ()
    """Those of the devices whose memory is the host's too."""


def place(
    cache: Cache, spec: WorkerSpec, default_binary: str | None, host_limit: int | None = None
) -> Placement:
    """Install and download what a worker needs, and say where it goes. Raises TooLarge if it can never fit."""
    binary = default_binary_for(cache, spec, default_binary)
    _choose(spec, binary)  # A missing device is reported before a long download.
    options = dict(spec.options)
    if token := dict(spec.env).get("HF_TOKEN"):
        options.setdefault("hf-token", token)
    return plan(cache, spec, binary, fetch_files(cache, options), host_limit)


def plan(
    cache: Cache,
    spec: WorkerSpec,
    binary: str,
    options: Mapping[str, str],
    host_limit: int | None = None,
) -> Placement:
    """`place`, for a binary and files that are at hand."""
    env = dict(spec.env)
    devices, flags = _choose(spec, binary)
    if devices:
        devices, flags = _choose(spec, binary, fresh=True)
    options = {**options, **flags}
    settings = _from_variables(env) | options
    memory = {device.pool: device.memory for device in devices} | {HOST: host_memory(host_limit)}
    size = estimate(settings)
    # Measurements in users' caches name an Apple GPU by the host's pool.
    pools = [(device.name, HOST if device.apple else device.pool) for device in devices]
    key = measured.load_key(binary, settings, env, pools)
    known = measured.recall(cache, key)
    if known and not known.keys() <= memory.keys():
        known = None
    if not known or any(need > memory[pool].total for pool, need in known.items()):
        check_fits(spec.id, size, devices, settings, {**os.environ, **env}, memory)
    needs = spread(size, devices, settings, memory) | (known or {})
    needs = with_shared(needs, devices, host_memory(None).total, resident=bool(known))
    return Placement(
        cache,
        binary,
        devices[0].backend if devices else "cpu",
        tuple(device.name for device in devices),
        options,
        env,
        needs={pool: min(need, memory[pool].total) for pool, need in needs.items()},
        memory={pool: memory[pool] for pool in needs},
        key=key,
        measured=bool(known),
        integrated=tuple(device for device in devices if device.integrated),
    )


def measure(placement: Placement, pid: int, log: Sequence[str]) -> Mapping[str, int]:
    """What a finished load took by pool, which the next `place` uses. Never raises."""
    host = measured.resident(pid)
    if not host:
        return placement.needs
    lines = measured.last_load(log)
    found = {HOST: host}
    if placement.needs.keys() - {HOST}:
        with suppress(BackendError):
            found |= _on_gpus(placement, lines)
    # A load that llama.cpp squeezed in beside others says nothing of what the model should get.
    partly = any(match[1] != match[2] for match in filter(None, map(_OFFLOADED.search, lines)))
    squeezed = placement.devices and partly and spills(placement.options)
    # Metal shows no drop in free memory to another process, so its pool may keep the estimate.
    required = placement.needs.keys() - {
        device.pool for device in placement.integrated if device.apple
    }
    if placement.key and found.keys() >= required and not squeezed:
        measured.remember(placement.cache, placement.key, found)
    return with_shared(
        {**placement.needs, **found}, placement.integrated, host_memory(None).total, resident=True
    )


def is_out_of_memory(message: str) -> bool:
    """Whether the report of a failed load points at memory. The kernel ends a process that has too much by SIGKILL."""
    return bool(_OUT_OF_MEMORY.search(message))


def _on_gpus(placement: Placement, lines: Sequence[str]) -> dict[str, int]:
    logged = measured.buffers(lines)
    took = {}
    for device in list_devices(placement.binary, placement.env, fresh=not logged):
        pool = device.pool
        if device.name not in placement.devices or pool == HOST or pool not in placement.needs:
            continue
        need, before = placement.needs[pool], placement.memory[pool].free
        drop = before - device.memory.free
        if logged:
            took[pool] = logged[device.name] + GPU_CONTEXT
        elif need <= before and need / 2 <= drop <= need * 2:
            # Any other drop is more likely the trace of a worker that came or went meanwhile.
            took[pool] = drop
    return took


def _choose(
    spec: WorkerSpec, binary: str, fresh: bool = False
) -> tuple[list[Device], dict[str, str]]:
    """The devices to use, and the flags that keep llama.cpp to them."""
    env = dict(spec.env)
    named = (_from_variables(env) | dict(spec.options)).get("device", "")
    names = [name.strip() for name in named.split(",") if name.strip()]
    on_cpu = names == ["none"] or (spec.backend == "cpu" and not names)
    if names and spec.backend != "auto" and on_cpu != (spec.backend == "cpu"):
        raise BackendError(
            f"`backend = {spec.backend}` contradicts `device = {named}`; remove one of them"
        )
    try:
        listed = list_devices(binary, env, fresh)
    except BackendError:
        if on_cpu or (spec.backend == "auto" and not names):
            return [], {}  # If the binary is broken, its start says how.
        raise
    if on_cpu:
        return [], dict(_NO_GPU) if listed else {}
    if names and spec.options.get(
        "rpc"
    ):  # Remote devices exist only once the worker has connected.
        names = [name for name in names if not name.startswith("RPC")]
    offered = [device for device in listed if spec.backend in ("auto", device.backend)]
    by_name = {device.name.lower(): device for device in offered}
    missing = [name for name in names if name.lower() not in by_name]
    if missing or (spec.backend != "auto" and not offered):
        if not fresh:  # The driver may have been mended since.
            return _choose(spec, binary, fresh=True)
        asked = [f"`backend = {spec.backend}`"] * (spec.backend != "auto") + [
            f"`device = {named}`"
        ] * bool(named)
        driver = (
            f"{drivers.ADVICE[spec.backend]}, "
            if spec.backend in drivers.ADVICE and not offered
            else ""
        )
        raise BackendError(
            f"{' with '.join(asked)} is not available: {binary} lists {devices_text(listed)}; "
            f"{driver}use a build that has it, or choose among what is listed"
        )
    if named:
        return [by_name[name.lower()] for name in names], {
            "device": ",".join(filter(None, named.replace(" ", "").split(",")))
        }
    best = min(map(_rank, offered), default=None)
    chosen = [device for device in offered if _rank(device) == best]
    return chosen, {"device": ",".join(device.name for device in chosen)} if len(chosen) < len(
        listed
    ) else {}


def _rank(device: Device) -> tuple[bool, bool, int, str]:
    """As in llama.cpp, an integrated GPU is used only where there is no card."""
    order = _BEST_FIRST.index(device.backend) if device.backend in _BEST_FIRST else len(_BEST_FIRST)
    return device.software, device.integrated, order, device.backend


def _from_variables(env: Mapping[str, str]) -> dict[str, str]:
    """The settings that a worker would take from LLAMA_ARG_ variables."""
    variables = {
        name: value
        for name, value in {**os.environ, **env}.items()
        if name.startswith("LLAMA_ARG_")
    }
    flags = {name: flag for name in variables if (flag := known_flags().get(name))}
    return {flag.name: variables[name] for name, flag in flags.items() if not flag.negated_by(name)}
