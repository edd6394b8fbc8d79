"""What a worker's log says of its load: where the layers went, and whether memory ran out."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from backends.hardware.memory import MIB

_LOAD_BEGINS = "load_model: loading model"
_PASS_BEGINS = "loading model tensors"
_BUFFER = re.compile(
    r"(\S+) +(model|KV|RS|LoRA|output|compute) buffer size = +([0-9]{1,9}(?:\.[0-9]+)?) MiB"
)
_HOST_BUFFER = re.compile(r"CPU.*|AMX|BLAS|.*_Host")
_OFFLOADED = re.compile(r"offloaded ([0-9]{1,6})/([0-9]{1,6}) layers")
_OVERFLOWING = re.compile(r"- (\S+) .*: +[0-9]+ layers \( *([0-9]{1,6}) overflowing\)")
_BACKEND_FAULT = re.compile(r"ggml_\w+: .*(?:failed|No devices).*|load_backend: failed.*")
_OUT_OF_MEMORY = re.compile(
    r"out of (device |host )?memory|OutOf(Device|Host)?Memory|OUT_OF_(DEVICE|HOST)_MEMORY"
    r"|bad_alloc|MemoryError|(failed|unable) to allocate|cannot allocate memory"
    r"|insufficient memory|CUBLAS_STATUS_ALLOC_FAILED|cudaMalloc failed"
    r"|memory allocation of size [0-9]+ failed|SIGKILL|signal 9\b|status (-9|137)\b",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class LoadLog:
    """All is empty or zero if the log is not verbose enough."""

    buffers: Mapping[str, int]
    """Bytes by device."""
    layers: int
    gpu_layers: int
    overflowing: int
    """How many of `gpu_layers` had their experts moved to the host by `fit`."""
    backend_fault: str

    @property
    def host_bytes(self) -> int:
        return sum(size for name, size in self.buffers.items() if _HOST_BUFFER.fullmatch(name))

    @property
    def is_all_on_host(self) -> bool:
        return bool(self.buffers) and all(map(_HOST_BUFFER.fullmatch, self.buffers))


def read_load(log: Sequence[str]) -> LoadLog:
    begins = [index for index, line in enumerate(log) if _LOAD_BEGINS in line]
    load = log[begins[-1] :] if begins else log
    lines = _without_dry_runs(load)
    # A draft model's layers are logged after the model's own.
    counts = next(filter(None, map(_OFFLOADED.search, lines)), None)
    gpu_layers, layers = map(int, counts.groups()) if counts else (0, 0)
    fault = next(filter(None, map(_BACKEND_FAULT.search, log)), None)
    return LoadLog(
        _buffers(lines), layers, gpu_layers, _overflowing(load), fault[0] if fault else ""
    )


def is_out_of_memory(message: str) -> bool:
    """Whether the report of a failed load points at memory.

    The kernel ends a process that has too much by SIGKILL.
    """
    return bool(_OUT_OF_MEMORY.search(message))


def _without_dry_runs(load: Sequence[str]) -> list[str]:
    """`fit` tries its guesses in runs that allocate no weights."""
    passes: list[list[str]] = [[]]
    for line in load:
        if _PASS_BEGINS in line:
            passes.append([])
        passes[-1].append(line)
    return [line for lines in passes if any(map(_has_weights, lines)) for line in lines]


def _has_weights(line: str) -> bool:
    match = _BUFFER.search(line)
    return bool(match and match[2] == "model" and float(match[3]))


def _buffers(lines: Sequence[str]) -> dict[str, int]:
    sizes: Counter[str] = Counter()
    for match in filter(None, map(_BUFFER.search, lines)):
        sizes[match[1].removesuffix("_Split").removesuffix("_Mapped")] += int(float(match[3]) * MIB)
    return dict(sizes)


def _overflowing(load: Sequence[str]) -> int:
    by_device = {match[1]: int(match[2]) for match in filter(None, map(_OVERFLOWING.search, load))}
    *earlier, last = by_device.values() or [0]
    # On every device but the last, one layer may overflow only to the next device.
    return last + sum(max(count - 1, 0) for count in earlier)
