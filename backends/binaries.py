"""Where llama-server comes from."""

import importlib.util
import logging
import os
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path

from backends import drivers
from backends.cache import cache_dir
from backends.devices import Device, backend_of, devices_text, list_devices
from backends.errors import BackendError
from backends.install import BACKENDS, install, installed, installs
from backends.spec import WorkerSpec

__all__ = ["cache_dir", "default_binary_for", "ensure_binary", "find_binary", "present_binary", "to_install"]

logger = logging.getLogger(__name__)


def find_binary(configured: str | None) -> str | None:
    """The configured program, else the one on PATH, else a finished install. Installs nothing."""
    if configured:
        return _configured(configured)
    found = shutil.which("llama-server") or installed()
    return os.path.abspath(found) if found else None


def ensure_binary(configured: str | None) -> str:
    """Find llama-server, or install the build that suits this machine when there is none."""
    return find_binary(configured) or default_binary_for(WorkerSpec(""), None)


def default_binary_for(spec: WorkerSpec, default_binary: str | None) -> str:
    """The program that runs a worker. Installs one when none that is present has the worker's backend."""
    if found := present_binary(spec, default_binary):
        return found
    *better, last = to_install(spec)
    for backend in better:
        try:
            binary = str(install(backend))
            if any(not device.software for device in list_devices(binary, dict(spec.env))):
                return binary
            logger.warning("The %s build lists no GPU; trying the next backend", backend)
        except BackendError as error:
            logger.warning("The %s build is not usable; trying the next backend: %s", backend, error)
    return str(install(last))


def present_binary(spec: WorkerSpec, default_binary: str | None) -> str | None:
    """The program that runs a worker, or None if that takes an install."""
    if spec.engine == "python":
        return _python_engine()
    if configured := spec.binary or default_binary:
        return _configured(configured)
    wanted, env = _wanted(spec), dict(spec.env)
    on_path = find_binary("llama-server") if shutil.which("llama-server") else None
    if wanted not in ("auto", "cpu"):
        candidates = [*filter(None, [on_path]), *(str(path) for kind in BACKENDS for path in installs(kind))]
        return next((c for c in candidates if any(d.backend == wanted for d in _devices(c, env))), None)
    if on_path:
        return on_path
    for backend in BACKENDS if wanted == "auto" else reversed(BACKENDS):
        for binary in map(str, installs(backend)):
            if "cpu" in (wanted, backend) or any(not device.software for device in _devices(binary, env)):
                return binary
    return None


def to_install(spec: WorkerSpec) -> list[str]:
    """The builds to try for a worker, in order. Refuses one that has no driver here, before any download."""
    wanted, env = _wanted(spec), dict(spec.env)
    if wanted == "auto":
        return [*drivers.gpu_backends(), "cpu"]
    if wanted == "cpu" or drivers.has_driver(wanted, {**os.environ, **env}):
        return [wanted]
    present = find_binary(None)
    found = f"{present} lists {devices_text(_devices(present, env))}" if present else "no llama-server is installed"
    advice = drivers.ADVICE.get(wanted, "set `binary` to a build that has it")
    raise BackendError(f"{wanted} was asked for, but no driver for it was found and {found}; {advice}, or use `auto`")


def _wanted(spec: WorkerSpec) -> str:
    device = spec.options.get("device", "").strip()
    if spec.backend != "auto" or not device:
        return spec.backend
    return "cpu" if device == "none" else backend_of(device)


def _devices(binary: str, env: Mapping[str, str]) -> tuple[Device, ...]:
    try:
        return list_devices(binary, env)
    except BackendError:
        return ()


def _python_engine() -> str:
    if importlib.util.find_spec("llama_cpp") is None:
        raise BackendError(
            "`engine = python` needs llama-cpp-python; install the `python` extra: pip install 'llama-gateway[python]'"
        )
    if found := shutil.which("llama-gateway-engine", path=os.path.dirname(sys.executable)):
        return found
    raise BackendError(f"llama-gateway-engine is not beside {sys.executable}; install llama-gateway again")


def _configured(name: str) -> str:
    path = os.path.expanduser(name)
    if found := shutil.which(path):
        return os.path.abspath(found)
    if Path(path).is_dir():
        raise BackendError(f"the llama-server binary {name} is a folder; name the program inside it")
    if Path(path).exists():
        if not os.access(path, os.X_OK):
            raise BackendError(f"the llama-server binary {name} is not executable; run `chmod +x {path}`")
        return os.path.abspath(path)
    raise BackendError(
        f"the llama-server binary {name} was not found; correct `binary` or LLAMA_GATEWAY_LLAMA_SERVER, "
        "or unset both to have one installed"
    )
