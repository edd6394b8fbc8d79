"""Programs that tests need, installed once from conda-forge or npm into the user's cache."""

import asyncio
import functools
import re
import shutil
import subprocess
from pathlib import Path

from backends.cache import locked
from backends.job import run_job
from tests.support.cache import cache


@functools.cache
def conda_tool(package: str, program: str) -> str:
    """The path of `program` in `package`, a name or a match spec such as `redis-server=8`."""
    prefix = cache().folder / "test-tools" / re.sub(r"[^\w.-]+", "-", package)
    if not (prefix / ".finished").exists():
        run_job(f"install {package}", _install, str(prefix), package)
    return str(prefix / "bin" / program)


@functools.cache
def npm_tool(package: str, version: str) -> Path:
    """The folder with the programs of this version of `package`."""
    prefix = cache().folder / "test-tools" / re.sub(r"[^\w.-]+", "-", f"npm-{package}-{version}")
    with locked(prefix):
        if not (prefix / ".finished").exists():
            shutil.rmtree(prefix, ignore_errors=True)
            quiet = ["--no-audit", "--no-fund", "--no-update-notifier"]
            install = ["npm", "install", "--prefix", str(prefix), *quiet, f"{package}@{version}"]
            subprocess.run(install, check=True)
            (prefix / ".finished").touch()
    return prefix / "node_modules" / ".bin"


def _install(folder: str, package: str) -> None:
    prefix = Path(folder)
    with locked(prefix):
        if not (prefix / ".finished").exists():
            shutil.rmtree(prefix, ignore_errors=True)
            asyncio.run(_solve_and_link(prefix, package))
            (prefix / ".finished").touch()


async def _solve_and_link(prefix: Path, package: str) -> None:
    import rattler

    downloads = cache().folder / "conda"
    gateway = rattler.Gateway(cache_dir=downloads / "repodata")
    machine = rattler.VirtualPackage.detect()
    records = await rattler.solve(
        ["conda-forge"], [package], gateway=gateway, virtual_packages=machine
    )
    await rattler.install(records, prefix, cache_dir=downloads / "packages", show_progress=False)
