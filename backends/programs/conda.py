"""Installs conda-forge's llama.cpp, which is older and slower than llama.cpp's own archives."""

import asyncio
import shutil
import sys
from typing import TYPE_CHECKING

from backends.cache import cache_dir
from backends.errors import BackendError
from backends.job import run_job
from backends.programs.installs import Install, Origin, finished_installs, preparing

if TYPE_CHECKING:
    from rattler import RepoDataRecord

# Where conda-forge has no Vulkan flavour, its CPU flavour carries that backend.
_FLAVOURS = {
    "cuda": ("cuda*",),
    "rocm": ("rocm*",),
    "vulkan": ("vulkan*", "cpu*"),
    "cpu": ("cpu*",),
}


def install_from_conda(backend: str, build: str | None = None) -> Install:
    """The given build, or else the channel's newest."""
    if build is None or not _present(backend, build):
        run_job("install llama.cpp from conda-forge", _install, backend, build or "")
    return _present(backend, build)[0]


def _present(backend: str, build: str | None) -> list[Install]:
    return [
        install
        for install in finished_installs()
        if (install.origin, install.backend) == (Origin.CONDA, backend)
        and build in (None, install.build)
    ]


def _install(backend: str, build: str) -> None:
    try:
        asyncio.run(_solve_and_link(backend, build))
    except BackendError:
        raise
    except Exception as error:  # rattler's errors share no base class
        raise BackendError(f"{error}; check the network and the free disk space") from error


async def _solve_and_link(backend: str, build: str) -> None:
    import rattler

    with preparing(Install(backend, Origin.CONDA, build or "latest").folder):
        records = await _solve(backend, build)
    version = next(str(each.version) for each in records if each.name.normalized == "llama.cpp")
    install = Install(backend, Origin.CONDA, version)
    with preparing(install.folder):
        if _present(backend, version):
            return
        shutil.rmtree(install.folder, ignore_errors=True)
        size = sum(record.size or 0 for record in records)
        print(f"Installing {install} ({size / 1e6:.0f} MB) into {install.folder}", file=sys.stderr)
        packages = cache_dir() / "conda" / "packages"
        await rattler.install(records, install.folder, cache_dir=packages, show_progress=True)
        install.finish()


async def _solve(backend: str, build: str) -> list["RepoDataRecord"]:
    import rattler
    from rattler.exceptions import SolverError

    gateway = rattler.Gateway(cache_dir=cache_dir() / "conda" / "repodata", show_progress=True)
    machine = rattler.VirtualPackage.detect()
    # macOS has one flavour for each processor, with Metal where it can run.
    for flavour in ("*",) if sys.platform == "darwin" else _FLAVOURS[backend]:
        spec = f"llama.cpp {f'=={build}' if build else '*'} {flavour}"
        try:
            return await rattler.solve(
                ["conda-forge"], [spec], gateway=gateway, virtual_packages=machine
            )
        except SolverError as error:
            detail = " ".join(str(error).split())[:300]
    raise BackendError(f"it has no `{spec}` for this machine ({detail})")
