"""The GPUs that a binary lists, and the memory pool behind each."""

import os
import re
import subprocess
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace

from backends.causes import system_cause
from backends.errors import BackendError
from backends.hardware.integrated import is_integrated
from backends.hardware.memory import HOST, MIB, Memory, size_text

LIST_TIMEOUT = 60

_LINE = re.compile(
    r"^ +([A-Za-z]\S*): (.*) \(([0-9]{1,20}) MiB, ([0-9]{1,20}) MiB free\)\r?$", re.MULTILINE
)
_SOFTWARE = re.compile(r"llvmpipe|lavapipe|swiftshader|basic render", re.IGNORECASE)
_DRIVER_SUFFIX = re.compile(r" \((RADV|NVK) [^()]*\)$")
_MASKS = {
    "cuda": "CUDA_VISIBLE_DEVICES",
    "rocm": "HIP_VISIBLE_DEVICES",
    "vulkan": "GGML_VK_VISIBLE_DEVICES",
}
_BACKEND_NAMES = {"mtl": "metal"}
# Only the debug log says which Vulkan devices are integrated. Older builds read the second name.
_DEBUG_LOG = {"LLAMA_ARG_LOG_VERBOSITY": "5", "LLAMA_LOG_VERBOSITY": "5"}


@dataclass(frozen=True)
class Device:
    name: str
    """As `--device` takes it, such as CUDA0."""
    description: str
    memory: Memory
    pool: str
    """The same for one card under every backend. It is the host's for a software device."""
    integrated: bool = False
    """It works in the host's memory, and its pool is the limit on how much of that it may use."""

    @property
    def backend(self) -> str:
        return backend_of(self.name)

    @property
    def software(self) -> bool:
        return bool(_SOFTWARE.search(self.description))

    @property
    def apple(self) -> bool:
        return self.description.startswith("Apple ")

    @property
    def may_own_memory(self) -> bool:
        """Firmware can give AMD's integrated GPUs most of the machine's memory, which the host
        then never sees.
        """
        return not self.integrated or "AMD" in self.description or "Radeon" in self.description

    def __str__(self) -> str:
        free, total = size_text(self.memory.free), size_text(self.memory.total)
        return f"{self.name} ({self.description}, {free} free of {total})"


_listings: dict[Hashable, tuple[Device, ...]] = {}
"""The last listing by each version of a binary, under each environment."""


def backend_of(device_name: str) -> str:
    family = re.split("[^a-z]", device_name.lower())[0]
    return _BACKEND_NAMES.get(family, family)


def parse_devices(text: str, log: str = "") -> tuple[Device, ...]:
    devices = []
    seen: Counter[tuple[str, str]] = Counter()
    for name, description, total, free in _LINE.findall(text):
        if not int(total):  # A library such as BLAS.
            continue
        backend, card = backend_of(name), _DRIVER_SUFFIX.sub("", description).strip()
        # The listing has no bus address, so cards are told apart by model, then by order.
        pool = HOST if _SOFTWARE.search(card) else f"{card} #{seen[backend, card]}"
        seen[backend, card] += 1
        memory = Memory(int(total) * MIB, min(int(free), int(total)) * MIB)
        devices.append(
            Device(name, description, memory, pool, is_integrated(name, description, log))
        )
    return tuple(devices)


def list_devices(binary: str, env: Mapping[str, str], fresh: bool = False) -> tuple[Device, ...]:
    """The devices that a binary lists with `env` set. Unless `fresh`, the listing is cached."""
    whole = {**os.environ, **env}
    devices = _cached_listing(binary, whole, fresh)
    masks = {backend: whole[name].split(",") for backend, name in _MASKS.items() if name in whole}
    if not any(device.backend in masks for device in devices):
        return devices
    # A mask renumbers the cards, so their pools come from a listing without it.
    unmasked = {name: value for name, value in whole.items() if name not in _MASKS.values()}
    everything = _cached_listing(binary, unmasked)
    return tuple(_unmasked(device, masks.get(device.backend, []), everything) for device in devices)


def devices_text(devices: Sequence[Device]) -> str:
    return ", ".join(map(str, devices)) or "no GPU"


def _cached_listing(binary: str, env: Mapping[str, str], fresh: bool = False) -> tuple[Device, ...]:
    try:
        stat = os.stat(binary)
    except OSError as error:
        raise BackendError(f"could not run {binary}: {error.strerror}") from error
    key = (binary, stat.st_mtime_ns, stat.st_size, frozenset(env.items()))
    if fresh or key not in _listings:
        _listings[key] = _run_listing(binary, env)
    return _listings[key]


def _run_listing(binary: str, env: Mapping[str, str]) -> tuple[Device, ...]:
    # A worker's own settings, such as a device that is absent, would stop the listing.
    kept = {name: value for name, value in env.items() if not name.startswith("LLAMA_ARG_")}
    command = f"{binary} --list-devices"
    try:
        done = subprocess.run(
            [binary, "--list-devices"],
            env=kept | _DEBUG_LOG,
            capture_output=True,
            stdin=subprocess.DEVNULL,
            timeout=LIST_TIMEOUT,
        )
    except (OSError, ValueError, subprocess.TimeoutExpired) as error:
        cause = system_cause(error) or error
        raise BackendError(f"could not run {command}: {cause}") from error
    log = done.stderr.decode(errors="replace")
    if done.returncode:
        lines = log.strip().splitlines()
        cause = lines[-1] if lines else f"exit status {done.returncode}"
        raise BackendError(f"{command} failed ({cause}); check the binary and the GPU's driver")
    return parse_devices(done.stdout.decode(errors="replace"), log)


def _unmasked(device: Device, mask: Sequence[str], everything: Sequence[Device]) -> Device:
    family = device.name.rstrip("0123456789")
    for position, entry in enumerate(part.strip() for part in mask):
        if device.name != f"{family}{position}":
            continue
        if not entry.isdecimal():  # A UUID.
            return replace(device, pool=f"{device.description} {entry}")
        for card in everything:
            if (card.name, card.description) == (family + entry, device.description):
                return replace(device, pool=card.pool)
    return device
