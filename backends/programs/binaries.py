"""Which llama-server runs a worker."""

import importlib.util
import os
import shutil
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path

from backends.cache import Cache
from backends.errors import BackendError
from backends.hardware import drivers
from backends.hardware.devices import Device, backend_of, devices_text, list_devices
from backends.programs.installs import Install, finished_installs, preference
from backends.spec import WorkerSpec

ANY_WORKER = WorkerSpec("")


def find_binary(cache: Cache, configured: str | None) -> str | None:
    """The program of a worker that asks for nothing special. Installs nothing."""
    return present_binary(cache, ANY_WORKER, configured)


def default_binary_for(cache: Cache, spec: WorkerSpec, default_binary: str | None) -> str:
    """The program that runs a worker. Installs one when none that is present has its backend."""
    if found := present_binary(cache, spec, default_binary):
        return found
    from backends.programs.install import install_best  # Spares every other start its imports.

    return str(install_best(cache, to_install(cache, spec), env=dict(spec.env)).program)


def present_binary(cache: Cache, spec: WorkerSpec, default_binary: str | None) -> str | None:
    """The program that runs a worker, or None if that takes an install."""
    if spec.engine == "python":
        return _python_engine()
    if configured := spec.binary or default_binary:
        return _configured(configured)
    wanted, env = _wanted(spec), dict(spec.env)
    on_path = binary_on_path()
    installs = finished_installs(cache)
    if wanted not in ("auto", "cpu"):
        for binary in filter(None, [on_path, *(str(install.program) for install in installs)]):
            if any(device.backend == wanted for device in _devices(binary, env)):
                return binary
        return None
    if on_path:
        return on_path
    if wanted == "auto":
        for_gpus = [install for install in installs if install.backend != "cpu"]
        for install in sorted(for_gpus, key=lambda each: preference(each.backend, each.origin)):
            if any(not device.software for device in _devices(str(install.program), env)):
                return str(install.program)
        if all(install.backend != "cpu" for install in installs):
            return None  # The search for a backend that works was interrupted.
    # A GPU build does not start once its driver has gone.
    starting = (each for each in installs if each.backend == "cpu" or _starts(each, env))
    return str(next(starting, installs[0]).program) if installs else None


def _starts(install: Install, env: Mapping[str, str]) -> bool:
    try:
        list_devices(str(install.program), env)
    except BackendError:
        return False
    return True


def distinct_choosers(specs: Iterable[WorkerSpec]) -> list[WorkerSpec]:
    """One worker for each way in which these choose a llama-server."""
    distinct = {
        (spec.binary, spec.backend, spec.env, spec.options.get("device")): spec
        for spec in specs
        if not spec.is_external and spec.engine != "python"
    }
    return list(distinct.values())


def binary_on_path() -> str | None:
    found = shutil.which("llama-server")
    return os.path.abspath(found) if found else None


def to_install(cache: Cache, spec: WorkerSpec) -> list[str]:
    """The backends to try for a worker, in order. Refuses one that has no driver here."""
    wanted, env = _wanted(spec), dict(spec.env)
    if wanted == "auto":
        return [*drivers.gpu_backends(), "cpu"]
    if wanted == "cpu" or drivers.has_driver(wanted, {**os.environ, **env}):
        return [wanted]
    found = "no llama-server is installed"
    if present := find_binary(cache, None):
        found = f"{present} lists {devices_text(_devices(present, env))}"
    advice = drivers.ADVICE.get(wanted, "set `binary` to a build that has it")
    raise BackendError(
        f"{wanted} was asked for, but no driver for it was found and {found}; "
        f"{advice}, or use `auto`"
    )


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
            "`engine = python` needs llama-cpp-python; "
            "install the `python` extra: pip install 'llama-gateway[python]'"
        )
    if found := shutil.which("llama-gateway-engine", path=os.path.dirname(sys.executable)):
        return found
    raise BackendError(
        f"llama-gateway-engine is not beside {sys.executable}; install llama-gateway again"
    )


def _configured(name: str) -> str:
    path = os.path.expanduser(name)
    if found := shutil.which(path):
        return os.path.abspath(found)
    if Path(path).is_dir():
        raise BackendError(
            f"the llama-server binary {name} is a folder; name the program inside it"
        )
    if Path(path).exists():
        if not os.access(path, os.X_OK):
            raise BackendError(
                f"the llama-server binary {name} is not executable; run `chmod +x {path}`"
            )
        return os.path.abspath(path)
    raise BackendError(
        f"the llama-server binary {name} was not found; "
        "correct `binary` or LLAMA_GATEWAY_LLAMA_SERVER, "
        "or unset both to have one installed"
    )
