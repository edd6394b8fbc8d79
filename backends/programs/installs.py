"""The llama.cpp installs in the cache: how one is finished, and which is best."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

from backends.cache import Cache, locked
from backends.errors import BackendError
from backends.hardware.devices import list_devices
from backends.programs.instructions import cpu_kind

BACKENDS = ("cuda", "rocm", "vulkan", "cpu")
"""In order of preference: whoever installed a GPU build means to use it."""

# Conda packages embed their prefix, so an install cannot be renamed into place.
# This file is written last instead.
_FINISHED = ".finished"
_FOLDER = re.compile(r"([a-z]+)-(?:(release|source)-)?([0-9.]+|latest)(?:-([0-9a-f]+))?")


class Origin(Enum):
    """Each value is the word in a folder's name."""

    RELEASE = "release"
    SOURCE = "source"
    CONDA = None


@dataclass(frozen=True)
class Install:
    """One folder of the cache. It may not exist yet."""

    cache: Cache
    backend: str
    origin: Origin
    version: str
    cpu: str | None = None
    """For a build that runs only on one kind of processor, that kind."""

    @property
    def folder(self) -> Path:
        words = (self.backend, self.origin.value, self.version, self.cpu)
        return installs_folder(self.cache) / "-".join(filter(None, words))

    @property
    def program(self) -> Path:
        return self.folder / "bin" / "llama-server"

    @property
    def finished(self) -> bool:
        return os.path.isfile(self.folder / _FINISHED) and os.path.isfile(self.program)

    @property
    def build(self) -> str:
        """The version, also of a folder that is only named `latest`."""
        if self.version != "latest":
            return self.version
        records = self.folder.glob("conda-meta/llama.cpp-*.json")
        return next((record.name.split("-")[1] for record in records), "0")

    def finish(self) -> None:
        """Make it count, if its program starts and lists its devices."""
        list_devices(str(self.program), {}, fresh=True)
        (self.folder / _FINISHED).touch()

    def __str__(self) -> str:
        where = {
            Origin.RELEASE: "llama.cpp's releases",
            Origin.SOURCE: "source",
            Origin.CONDA: "conda-forge",
        }
        return f"build {self.build} for {self.backend}, from {where[self.origin]}"


def installs_folder(cache: Cache) -> Path:
    return cache.folder / "llama.cpp"


def preference(backend: str, origin: Origin) -> tuple[bool, bool, int]:
    """The least is the best. Any build for a GPU comes before the best one for the CPU.

    Within each, conda-forge's builds come last, since they cannot load recent models.
    """
    return backend == "cpu", origin is Origin.CONDA, BACKENDS.index(backend)


def all_installs(cache: Cache) -> list[Install]:
    """Finished or not, and for any processor."""
    names = (_FOLDER.fullmatch(path.name) for path in sorted(installs_folder(cache).glob("*")))
    found = [Install(cache, name[1], Origin(name[2]), name[3], name[4]) for name in names if name]
    return [install for install in found if install.backend in BACKENDS]


def finished_installs(cache: Cache) -> list[Install]:
    """The installs that can run on this kind of processor, best first, whatever their backend."""
    usable = [
        install
        for install in all_installs(cache)
        if install.cpu in (None, cpu_kind()) and install.finished
    ]
    return sorted(usable, key=_merit, reverse=True)


def install_of(cache: Cache, binary: str) -> Install | None:
    return next((each for each in finished_installs(cache) if str(each.program) == binary), None)


def _merit(install: Install) -> tuple[bool, bool, list[int], bool, int]:
    numbers = [int(part) for part in re.findall("[0-9]+", install.build)]
    # Dotted versions began later than plain build numbers.
    is_dotted = len(numbers) > 1
    return (
        install.origin is not Origin.CONDA,  # conda-forge builds for the oldest processors.
        is_dotted,
        numbers,
        install.origin is Origin.SOURCE,
        BACKENDS.index(install.backend),  # On the CPU, a GPU build only starts more slowly.
    )


@contextmanager
def preparing(target: Path) -> Iterator[None]:
    """Work on this part of the cache alone, and explain a fault of the disk."""
    try:
        with locked(target):
            yield
    except OSError as error:
        raise BackendError(
            f"{error}; set LLAMA_GATEWAY_CACHE_DIR to a writable folder with free space"
        ) from error
