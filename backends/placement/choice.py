"""Which of a binary's devices a worker uses. Listing them blocks."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from backends.errors import BackendError
from backends.hardware import drivers
from backends.hardware.devices import Device, devices_text, list_devices
from backends.programs.flags import known_flags
from backends.spec import WorkerSpec

# The projector and a draft model pick their devices by themselves.
_NO_GPU = {"device": "none", "n-gpu-layers": "0", "device-draft": "none", "mmproj-offload": "false"}
_BEST_FIRST = ("cuda", "rocm", "metal", "vulkan")


@dataclass(frozen=True)
class Choice:
    devices: Sequence[Device] = ()
    flags: Mapping[str, str] = field(default_factory=dict)
    """What keeps llama.cpp to those devices."""


def choose_devices(spec: WorkerSpec, binary: str, fresh: bool = False) -> Choice:
    """Unless `fresh`, the binary's last listing serves."""
    env = dict(spec.env)
    setting = (settings_from_variables(env) | dict(spec.options)).get("device", "")
    names = [name.strip() for name in setting.split(",") if name.strip()]
    on_cpu = names == ["none"] if names else spec.backend == "cpu"
    names_backend = spec.backend != "auto"
    if names_backend and on_cpu != (spec.backend == "cpu"):
        raise BackendError(
            f"`backend = {spec.backend}` contradicts `device = {setting}`; remove one of them"
        )

    try:
        listed = list_devices(binary, env, fresh)
    except BackendError:
        asks_for_gpu = not on_cpu and (names_backend or bool(names))
        if asks_for_gpu:
            raise
        return Choice()  # If the binary is broken, its start says how.
    if on_cpu:
        return Choice(flags=_NO_GPU) if listed else Choice()

    if spec.options.get("rpc"):
        # Remote devices exist only once the worker has connected.
        names = [name for name in names if not name.startswith("RPC")]
    offered = [device for device in listed if spec.backend in ("auto", device.backend)]
    by_name = {device.name.lower(): device for device in offered}
    lacks_device = any(name.lower() not in by_name for name in names)
    lacks_backend = names_backend and not offered
    if lacks_device or lacks_backend:
        if not fresh:  # The driver may have been mended since.
            return choose_devices(spec, binary, fresh=True)
        raise _unavailable(spec.backend, setting, binary, listed)

    if not setting:
        return _best(offered, listed)
    flag = ",".join(filter(None, setting.replace(" ", "").split(",")))
    return Choice([by_name[name.lower()] for name in names], {"device": flag})


def settings_from_variables(env: Mapping[str, str]) -> dict[str, str]:
    """The settings that a worker would take from LLAMA_ARG_ variables."""
    settings = {}
    for name, value in {**os.environ, **env}.items():
        if not name.startswith("LLAMA_ARG_"):
            continue
        flag = known_flags().get(name)
        if flag and not flag.negated_by(name):
            settings[flag.name] = value
    return settings


def _best(offered: Sequence[Device], listed: Sequence[Device]) -> Choice:
    best = min(map(_rank, offered), default=None)
    chosen = [device for device in offered if _rank(device) == best]
    if len(chosen) == len(listed):
        return Choice(chosen)
    return Choice(chosen, {"device": ",".join(device.name for device in chosen)})


def _rank(device: Device) -> tuple[bool, bool, int, str]:
    """As in llama.cpp, an integrated GPU is used only where there is no card."""
    order = _BEST_FIRST.index(device.backend) if device.backend in _BEST_FIRST else len(_BEST_FIRST)
    return device.software, device.integrated, order, device.backend


def _unavailable(backend: str, setting: str, binary: str, listed: Sequence[Device]) -> BackendError:
    asked = []
    if backend != "auto":
        asked.append(f"`backend = {backend}`")
    if setting:
        asked.append(f"`device = {setting}`")
    fix = "use a build that has it, or choose among what is listed"
    backend_is_listed = any(device.backend == backend for device in listed)
    if backend in drivers.ADVICE and not backend_is_listed:
        fix = f"{drivers.ADVICE[backend]}, {fix}"
    return BackendError(
        f"{' with '.join(asked)} is not available: {binary} lists {devices_text(listed)}; {fix}"
    )
