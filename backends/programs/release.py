"""Installs the archives that llama.cpp publishes with each build."""

import platform
import re
import shutil
import sys
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import httpx
import msgspec

from backends.cache import RELEASES_URL, Cache
from backends.errors import BackendError
from backends.programs import source
from backends.programs.archives import unpack
from backends.programs.downloads import (
    NetworkFault,
    Unreachable,
    WrongDigest,
    download,
    host_of,
    with_retries,
)
from backends.programs.installs import Install, Origin, preparing

PINNED_BUILD = source.BUILD
"""The same commit as the source build, on which the tests run."""
PINNED_ARCHIVES = Path(__file__).with_name("pinned.tsv")
"""The name, size and SHA-256 of that build's archives, so that an install needs no listing.

GitHub's API gives an address only 60 listings an hour, which an office or a VPN soon uses up.
"""
DOWNLOADS_URL = "https://github.com/ggml-org/llama.cpp/releases/download"
TIMEOUT = httpx.Timeout(5)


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
    """The releases that match one wanted build. They are listed once, even if that fails."""

    def __init__(self, cache: Cache, build: str | None) -> None:
        self._cache = cache
        self._build = build or PINNED_BUILD
        self._url = cache.releases_url.rstrip("/")
        self._unreachable: Unreachable | None = None

    def install(self, backend: str) -> Install:
        known = Install(self._cache, backend, Origin.RELEASE, self._build)
        if known.finished:
            return known
        flavour = _flavour(backend)
        return self._from_pin(known, flavour) or self._from_listing(backend, flavour)

    def _from_pin(self, install: Install, flavour: Flavour) -> Install | None:
        """A mirror has no limit, and only its listing says where its archives are."""
        is_pinned = (self._url, self._build) == (RELEASES_URL, PINNED_BUILD)
        if is_pinned and (assets := _assets(pinned_release(), flavour)):
            with suppress(WrongDigest):  # If it was published anew, the listing has its digest.
                return self._fetch(install, assets)
        return None

    def _from_listing(self, backend: str, flavour: Flavour) -> Install:
        if isinstance(self._listing, BackendError):
            raise self._listing
        # A release whose archives are still being uploaded is passed over.
        for release in self._listing:
            if assets := _assets(release, flavour):
                build = release.tag_name.removeprefix("b")
                return self._fetch(Install(self._cache, backend, Origin.RELEASE, build), assets)
        raise BackendError(f"build {self._build} has no {backend} archive for this machine")

    def _fetch(self, install: Install, assets: list[Asset]) -> Install:
        """A server that could not be reached for one backend is not waited for again."""
        if self._unreachable:
            raise self._unreachable
        try:
            _install(install, assets)
        except Unreachable as error:
            self._unreachable = error
            raise
        return install

    @cached_property
    def _listing(self) -> list[Release] | BackendError:
        try:
            return with_retries(self._url, self._ask)
        except BackendError as error:
            return error
        except msgspec.DecodeError:
            return NetworkFault(f"{host_of(self._url)} did not answer with a list of releases")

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


def pinned_release() -> Release:
    tag = f"b{PINNED_BUILD}"
    rows = (line.split("\t") for line in PINNED_ARCHIVES.read_text().splitlines())
    assets = [
        Asset(name, f"{DOWNLOADS_URL}/{tag}/{name}", int(size), f"sha256:{digest}")
        for name, size, digest in rows
    ]
    return Release(tag, assets)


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
        except (BackendError, OSError):
            # The downloads stay, so that another try costs nothing once a library is installed.
            shutil.rmtree(install.folder, ignore_errors=True)
            raise
        for asset in assets:
            (downloads / asset.name).unlink()


def _download(asset: Asset, path: Path) -> None:
    algorithm, _, digest = (asset.digest or "").partition(":")
    if algorithm != "sha256":
        raise BackendError(f"{asset.name} has no published SHA-256 to be checked against")
    download(asset.browser_download_url, path, asset.size, digest)


def _numbers(text: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall("[0-9]+", text)))
