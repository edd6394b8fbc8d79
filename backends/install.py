"""Installs conda-forge's llama.cpp into the cache."""

import asyncio
import os
import re
import shutil
import sys
from pathlib import Path

from backends.cache import cache_dir, locked
from backends.errors import BackendError
from backends.job import run_job

BACKENDS = ("cuda", "vulkan", "cpu")
"""In order of preference: whoever installed a GPU build means to use it."""

# Conda packages embed their prefix, so a finished install cannot be renamed into place. This file is written last.
_FINISHED = ".finished"
_PROGRAM = "Library/bin/llama-server.exe" if os.name == "nt" else "bin/llama-server"
# Where conda-forge has no Vulkan flavour, its CPU flavour carries that backend.
_FLAVOURS = {"cuda": ("cuda*",), "vulkan": ("vulkan*", "cpu*"), "cpu": ("cpu*",)}


def install(backend: str = "cpu", build: str | None = None) -> Path:
    """The path of llama-server for a backend, at the newest or the given build. Installs it when missing."""
    if backend not in BACKENDS:
        raise BackendError(f"there is no llama.cpp backend {backend!r}; choose one of {', '.join(sorted(BACKENDS))}")
    if build is not None and not re.fullmatch(r"b?[0-9]+(\.[0-9]+)*", build):
        raise BackendError(f"{build!r} is not a llama.cpp build; give its number, such as 9222")
    version = build.removeprefix("b") if build else ""
    prefix = _root() / f"{backend}-{version or 'latest'}"
    if not _finished(prefix):
        run_job("install llama.cpp", _install_into, str(prefix), backend, version)
    return prefix / _PROGRAM


def installed() -> Path | None:
    """The best finished install: GPU before CPU, then the newest build."""
    return next((program for backend in BACKENDS for program in installs(backend)), None)


def installs(backend: str) -> list[Path]:
    """The programs of a backend's finished installs, newest first."""
    prefixes = [prefix for prefix in _root().glob(f"{backend}-*") if _finished(prefix)]
    return [prefix / _PROGRAM for prefix in sorted(prefixes, key=_newness, reverse=True)]


def _root() -> Path:
    return cache_dir() / "llama.cpp"


def _finished(prefix: Path) -> bool:
    return os.path.isfile(prefix / _FINISHED) and os.path.isfile(prefix / _PROGRAM)


def _newness(prefix: Path) -> tuple[bool, list[int]]:
    return prefix.name.endswith("latest"), [int(part) for part in re.findall("[0-9]+", prefix.name)]


def _install_into(folder: str, backend: str, version: str) -> None:
    prefix = Path(folder)
    try:
        with locked(prefix):
            if _finished(prefix):
                return
            shutil.rmtree(prefix, ignore_errors=True)
            print(f"Installing llama.cpp ({backend}) from conda-forge into {prefix}", file=sys.stderr)
            asyncio.run(_solve_and_link(prefix, backend, version))
            if not (prefix / _PROGRAM).is_file():
                raise BackendError("this build has no llama-server; choose a newer one")
            (prefix / _FINISHED).touch()
    except OSError as error:
        raise BackendError(f"{error}; set LLAMA_GATEWAY_CACHE_DIR to a writable folder with free space") from error


async def _solve_and_link(prefix: Path, backend: str, version: str) -> None:
    import rattler
    from rattler.exceptions import SolverError

    # macOS has one flavour for each processor, with Metal where it can run.
    flavours = ("*",) if sys.platform == "darwin" else _FLAVOURS[backend]
    specs = [f"llama.cpp {f'=={version}' if version else '*'} {flavour}" for flavour in flavours]
    downloads = cache_dir() / "conda"
    own_build = "or set LLAMA_GATEWAY_LLAMA_SERVER to a llama-server of your own"
    try:
        gateway = rattler.Gateway(cache_dir=downloads / "repodata", show_progress=True)
        machine = rattler.VirtualPackage.detect()
        for spec in specs:
            try:
                records = await rattler.solve(["conda-forge"], [spec], gateway=gateway, virtual_packages=machine)
                break
            except SolverError:
                if spec == specs[-1]:
                    raise
        print(f"{len(records)} packages, {sum(r.size or 0 for r in records) / 1e6:.0f} MB", file=sys.stderr)
        await rattler.install(records, prefix, cache_dir=downloads / "packages", show_progress=True)
    except SolverError as error:
        driver = "check the NVIDIA driver, " if backend == "cuda" else ""
        raise BackendError(
            f"conda-forge has no `{specs[-1]}` for this machine; {driver}choose another build or backend, {own_build}\n"
            f"{str(error)[:600]}"
        ) from error
    except Exception as error:  # rattler's errors share no base class
        raise BackendError(f"{error}; check the network and the free disk space, {own_build}") from error
