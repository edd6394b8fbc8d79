"""Installs conda-forge's llama.cpp, which is older and slower than llama.cpp's own archives."""

import asyncio
import shutil
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from backends.cache import Cache
from backends.errors import BackendError
from backends.job import run_job
from backends.programs.downloads import download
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


def install_from_conda(cache: Cache, backend: str, build: str | None = None) -> Install:
    """The given build, or else the channel's newest."""
    if build is None or not _present(cache, backend, build):
        arguments = (str(cache.folder), backend, build or "")
        run_job("install llama.cpp from conda-forge", _install, *arguments)
    return _present(cache, backend, build)[0]


def _present(cache: Cache, backend: str, build: str | None) -> list[Install]:
    return [
        install
        for install in finished_installs(cache)
        if (install.origin, install.backend) == (Origin.CONDA, backend)
        and build in (None, install.build)
    ]


def _install(folder: str, backend: str, build: str) -> None:
    try:
        asyncio.run(_solve_and_link(Cache(Path(folder)), backend, build))
    except BackendError:
        raise
    except Exception as error:  # rattler's errors share no base class
        raise BackendError(f"{error}; check the network and the free disk space") from error


async def _solve_and_link(cache: Cache, backend: str, build: str) -> None:
    import rattler

    with preparing(Install(cache, backend, Origin.CONDA, build or "latest").folder):
        records = await _solve(cache, backend, build)
    version = next(str(each.version) for each in records if each.name.normalized == "llama.cpp")
    install = Install(cache, backend, Origin.CONDA, version)
    with preparing(install.folder):
        if _present(cache, backend, version):
            return
        shutil.rmtree(install.folder, ignore_errors=True)
        size = sum(record.size or 0 for record in records)
        print(f"Installing {install} ({size / 1e6:.0f} MB) into {install.folder}", file=sys.stderr)
        packages = cache.folder / "conda" / "packages"
        # Each install has its own folder, since two may need the same package at once.
        downloads = cache.folder / "downloads" / f"conda-{install.folder.name}"
        download_packages(records, downloads, packages)
        await rattler.install(records, install.folder, cache_dir=packages, show_progress=True)
        shutil.rmtree(downloads, ignore_errors=True)
        install.finish()


def download_packages(records: list["RepoDataRecord"], folder: Path, unpacked: Path) -> None:
    """Point each record at a local copy, since rattler neither retries nor resumes a download."""
    for record in records:
        is_unpacked = (unpacked / f"{record.name.source}-{record.version}-{record.build}").is_dir()
        if record.size and record.sha256 and not is_unpacked:
            path = folder / Path(record.file_name).name
            download(record.url, path, record.size, record.sha256.hex())
            record.url = path.as_uri()


async def _solve(cache: Cache, backend: str, build: str) -> list["RepoDataRecord"]:
    import rattler
    from rattler.exceptions import SolverError

    gateway = rattler.Gateway(cache_dir=cache.folder / "conda" / "repodata", show_progress=True)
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
