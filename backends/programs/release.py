"""Installs the archives that llama.cpp publishes with each build."""

import platform
import re
import shutil
import sys
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import httpx
import msgspec

from backends.cache import Cache
from backends.errors import BackendError
from backends.programs import source
from backends.programs.archives import download, unpack
from backends.programs.installs import Install, Origin, preparing

PINNED_BUILD = source.BUILD
"""The same commit as the source build, on which the tests run."""
TIMEOUT = httpx.Timeout(5)
DOWNLOAD_TIMEOUT = httpx.Timeout(30, connect=5)


@dataclass(frozen=True)
class Flavour:
    name: str
    """A pattern for the part of an archive's name after `-bin-`."""
    glibc: tuple[int, ...] = ()
    """The oldest that it starts on, which follows from the Ubuntu that built it."""


_UBUNTU_22, _UBUNTU_24 = (2, 34), (2, 38)
# By system, processor and backend. Metal is part of the Apple Silicon build.
_FLAVOURS = {
    ("linux", "x86_64", "cpu"): Flavour("ubuntu-x64", _UBUNTU_22),
    ("linux", "x86_64", "vulkan"): Flavour("ubuntu-vulkan-x64", _UBUNTU_22),
    ("linux", "x86_64", "cuda"): Flavour("ubuntu-cuda-[0-9.]+-x64", _UBUNTU_24),
    ("linux", "x86_64", "rocm"): Flavour("ubuntu-rocm-[0-9.]+-x64", _UBUNTU_24),
    ("linux", "aarch64", "cpu"): Flavour("ubuntu-arm64", _UBUNTU_24),
    ("linux", "aarch64", "vulkan"): Flavour("ubuntu-vulkan-arm64", _UBUNTU_24),
    ("linux", "aarch64", "cuda"): Flavour("ubuntu-cuda-[0-9.]+-arm64", _UBUNTU_24),
    ("darwin", "arm64", "cpu"): Flavour("macos-arm64"),
    ("darwin", "x86_64", "cpu"): Flavour("macos-x64"),
}


class Asset(msgspec.Struct):
    name: str
    browser_download_url: str
    size: int
    digest: str | None = None


class Release(msgspec.Struct):
    tag_name: str
    assets: list[Asset]


class Releases:
    """The releases that match one wanted build. The server is asked once, even if that fails."""

    def __init__(self, cache: Cache, build: str | None) -> None:
        self._cache = cache
        self._build = build or PINNED_BUILD
        self._url = cache.releases_url.rstrip("/")

    def install(self, backend: str) -> Install:
        known = Install(self._cache, backend, Origin.RELEASE, self._build)
        if known.finished:
            return known
        flavour = _flavour(backend)
        if isinstance(self._listing, BackendError):
            raise self._listing
        # A release whose archives are still being uploaded is passed over.
        for release in self._listing:
            if assets := _assets(release, flavour):
                install = Install(
                    self._cache, backend, Origin.RELEASE, release.tag_name.removeprefix("b")
                )
                _install(install, assets)
                return install
        raise BackendError(f"build {self._build} has no {backend} archive for this machine")

    @cached_property
    def _listing(self) -> list[Release] | BackendError:
        try:
            return self._ask()
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            return BackendError(_explained(self._url, error))
        except msgspec.DecodeError:
            return BackendError(f"{_host(self._url)} did not answer with a list of releases")

    def _ask(self) -> list[Release]:
        with httpx.Client(timeout=TIMEOUT, follow_redirects=True) as client:
            if self._build != "latest":
                answer = client.get(f"{self._url}/tags/b{self._build}").raise_for_status()
                return [msgspec.json.decode(answer.content, type=Release)]
            # Builds are marked as pre-releases, which GitHub's own `latest` leaves out.
            answer = client.get(self._url, params={"per_page": 10}).raise_for_status()
        releases = msgspec.json.decode(answer.content, type=list[Release])
        builds = [release for release in releases if re.fullmatch("b[0-9]+", release.tag_name)]
        return sorted(builds, key=lambda release: _numbers(release.tag_name), reverse=True)


def _flavour(backend: str) -> Flavour:
    flavour = _FLAVOURS.get((sys.platform, platform.machine(), backend))
    if flavour is None:
        raise BackendError(f"there is no {backend} archive for {sys.platform} {platform.machine()}")
    library, version = platform.libc_ver()
    if flavour.glibc and (library != "glibc" or _numbers(version) < flavour.glibc):
        needed = ".".join(map(str, flavour.glibc))
        present = f"{library} {version}" if library else "another C library"
        raise BackendError(f"the {backend} archive needs glibc {needed}, and this has {present}")
    return flavour


def _assets(release: Release, flavour: Flavour) -> list[Asset]:
    """The program's archive and, for CUDA, its runtime's. Empty if one is missing."""
    by_name = {asset.name: asset for asset in release.assets}
    pattern = re.compile(rf"llama-b[0-9]+-bin-{flavour.name}\.tar\.gz")
    # The oldest CUDA runs on the most drivers and cards.
    program = min(filter(pattern.fullmatch, by_name), key=_numbers, default=None)
    if program is None or not re.fullmatch("b[0-9]+", release.tag_name):
        return []
    names = [program, f"cudart-{program}"] if "-cuda-" in program else [program]
    return [by_name[name] for name in names] if by_name.keys() >= set(names) else []


def _install(install: Install, assets: list[Asset]) -> None:
    downloads = install.cache.folder / "downloads"
    with preparing(install.folder):
        if install.finished:
            return
        shutil.rmtree(install.folder, ignore_errors=True)
        try:
            for asset in assets:
                _download(asset, downloads / asset.name)
                unpack(downloads / asset.name, install.program.parent)
            install.finish()
        except BackendError:
            # The downloads stay, so that another try costs nothing once a library is installed.
            shutil.rmtree(install.folder, ignore_errors=True)
            raise
        for asset in assets:
            (downloads / asset.name).unlink()


def _download(asset: Asset, path: Path) -> None:
    algorithm, _, digest = (asset.digest or "").partition(":")
    if algorithm != "sha256":
        raise BackendError(f"{asset.name} has no published SHA-256 to be checked against")
    url = asset.browser_download_url
    try:
        with httpx.Client(timeout=DOWNLOAD_TIMEOUT, follow_redirects=True) as client:
            download(client, url, path, asset.size, digest)
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise BackendError(f"{asset.name} did not arrive: {_explained(url, error)}") from error


def _explained(url: str, error: Exception) -> str:
    if not isinstance(error, httpx.HTTPStatusError):
        return f"{_host(url)} cannot be reached ({str(error) or type(error).__name__})"
    if error.response.status_code == httpx.codes.NOT_FOUND:
        return f"{_host(url)} does not have that build"
    if error.response.headers.get("x-ratelimit-remaining") == "0":
        return f"{_host(url)} has had too many requests from this address within the hour"
    return f"{_host(url)} answered with status {error.response.status_code}"


def _host(url: str) -> str:
    return url.rpartition("://")[2].partition("/")[0].rpartition("@")[2]


def _numbers(text: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall("[0-9]+", text)))
