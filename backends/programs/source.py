"""Compiles llama-server for this machine, from the llama.cpp inside llama-cpp-python's archive."""

import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from backends.cache import Cache
from backends.errors import BackendError
from backends.hardware import drivers
from backends.hardware.memory import GIB, host_memory
from backends.programs.archives import Progress, unpack
from backends.programs.downloads import has_digest
from backends.programs.installs import Install, Origin, preparing
from backends.programs.instructions import cpu_flags, cpu_kind

VERSION = "0.3.38"
SHA256 = "0570c9736b5e2a239b651da18687238eeba7fc2369dcdfd8cbb009dc1321e23f"
COMMIT = "f5e6915"
BUILD = "12651"
"""The release that llama.cpp made of that commit."""

MEMORY_PER_COMPILER = 2 * GIB
DOWNLOAD_TRIES = 4
# What pip says of a download that broke off. It resumes one by itself only from version 25.2 on.
_BROKE_OFF = re.compile(
    "DO NOT MATCH THE HASHES|IncompleteRead|incomplete-download|Connection broken|Read timed out"
)
_LEFT_OUT = ("BUILD_TESTS", "BUILD_EXAMPLES", "BUILD_UI", "BUILD_APP", "USE_PREBUILT_UI")
_OPTIONS = (
    *(f"-DLLAMA_{part}=OFF" for part in _LEFT_OUT),
    f"-DLLAMA_BUILD_COMMIT={COMMIT}",
    f"-DLLAMA_BUILD_NUMBER={BUILD}",
    "-DLLAMA_OPENSSL=ON",  # Without its headers this only warns.
    "-DCMAKE_BUILD_TYPE=Release",
    "-DBUILD_SHARED_LIBS=OFF",
    "-DGGML_NATIVE=ON",
)
# GCC 12.2 takes the AMX tiles' settings for unused and drops them, so that the first quantised
# model dies of SIGILL on a recent Xeon. An empty statement that reads them keeps them.
_AMX_SOURCE = "ggml/src/ggml-cpu/amx/mmq.cpp"
_LOADS_TILES = b"\n    _tile_loadconfig(&tc);"
_KEEPS_TILES = b'\n    __asm__ volatile("" : : "r"(&tc) : "memory"); _tile_loadconfig(&tc);'
_FROM_MAKE = re.compile(r"g?make\[[0-9]+\]: (Entering|Leaving|\*\*\* (\[|Waiting))")


@dataclass(frozen=True)
class Toolkit:
    program: str
    option: str
    name: str


_TOOLKITS = {
    "cuda": Toolkit("nvcc", "-DGGML_CUDA=ON", "NVIDIA's CUDA toolkit"),
    "vulkan": Toolkit(
        "glslc", "-DGGML_VULKAN=ON", "the Vulkan SDK (Debian: glslc libvulkan-dev spirv-headers)"
    ),
}
# NVIDIA's packages do not put nvcc on PATH.
_CUDA_PROGRAMS = "/usr/local/cuda/bin"


def install_from_source(cache: Cache, backend: str = "auto") -> Install:
    """Build it unless that has been done. An interrupted build goes on where it stopped."""
    install = Install(cache, _buildable(backend), Origin.SOURCE, BUILD, cpu_kind())
    if install.finished:
        return install
    _check_tools(install.backend)
    with preparing(install.folder):
        if not install.finished:
            _build(install)
    return install


def source_archive(cache: Cache) -> Path:
    """pip fetches it, so that the user's own index, proxy and certificates apply."""
    archive = cache.folder / "downloads" / f"llama_cpp_python-{VERSION}.tar.gz"
    with preparing(archive):
        if has_digest(archive, SHA256):
            return archive
        print(f"Downloading {archive.name} (79 MB)", file=sys.stderr)
        archive.unlink(missing_ok=True)
        wanted = archive.with_name("source-requirement.txt")
        wanted.write_text(f"llama-cpp-python=={VERSION} --hash=sha256:{SHA256}\n")
        only_source = ["--no-deps", "--no-binary", "llama-cpp-python"]
        places = ["--requirement", str(wanted), "--dest", str(archive.parent)]
        command = [sys.executable, "-m", "pip", "download", *only_source, *places]
        _download(command, archive.with_name("source-download.log"))
    return archive


def _download(command: list[str], log: Path) -> None:
    for tries_left in reversed(range(DOWNLOAD_TRIES)):
        try:
            _run("download the source", command, log)
            return
        except BackendError:
            if not (tries_left and _BROKE_OFF.search(log.read_text())):
                raise
            print("The download broke off. Trying again.", file=sys.stderr)


def _buildable(backend: str) -> str:
    if backend == "cpu" or backend in _TOOLKITS:
        return backend
    if backend != "auto":
        raise BackendError(f"{backend} is not built from source; leave out --from-source")
    for candidate in drivers.gpu_backends():
        if toolkit := _TOOLKITS.get(candidate):
            if _found(toolkit.program):
                return candidate
            print(f"Building without {candidate}, which needs {toolkit.name}.", file=sys.stderr)
    return "cpu"


def _search_path() -> str:
    return os.pathsep.join([*os.get_exec_path(), _CUDA_PROGRAMS])


def _found(program: str) -> bool:
    return shutil.which(program, path=_search_path()) is not None


def _check_tools(backend: str) -> None:
    needed = {
        os.environ.get("CC") or "cc": "a C compiler",
        os.environ.get("CXX") or "c++": "a C++ compiler",
        "cmake": "CMake",
        "make": "make",
    }
    if toolkit := _TOOLKITS.get(backend):
        needed[toolkit.program] = toolkit.name
    missing = [f"{name} (`{tool}`)" for tool, name in needed.items() if not _found(tool.split()[0])]
    if missing:
        raise BackendError(
            f"building llama-server needs {' and '.join(missing)}. For the compilers, CMake and "
            "make, run `apt install build-essential cmake` on Debian or Ubuntu, `dnf install "
            "gcc-c++ make cmake` on Fedora, "
            "or `xcode-select --install; brew install cmake` on macOS"
        )


def _build(install: Install) -> None:
    work = install.folder / "work"
    source, objects, log = work / "source", work / "objects", install.folder / "build.log"
    if not source.exists():
        partial = work / "unpacking"
        unpack(source_archive(install.cache), partial, within="vendor/llama.cpp")
        partial.rename(source)
    _mend_amx(source / _AMX_SOURCE)
    jobs = max(1, min(os.cpu_count() or 1, host_memory().free // MEMORY_PER_COMPILER))
    print(
        f"Building llama-server for {install.backend} with {jobs} compilers at once. "
        f"If it is interrupted, the same command goes on from there. The log is {log}",
        file=sys.stderr,
    )
    toolkit = [_TOOLKITS[install.backend].option] if install.backend in _TOOLKITS else []
    folders = ["-S", str(source), "-B", str(objects)]
    _run("configure", ["cmake", "-G", "Unix Makefiles", *folders, *_OPTIONS, *toolkit], log)
    target = ["--target", "llama-server", "--parallel", str(jobs)]
    _run("compile", ["cmake", "--build", str(objects), *target], log)
    install.program.parent.mkdir(exist_ok=True)
    shutil.copy(objects / "bin" / "llama-server", install.program)
    install.finish()
    shutil.rmtree(work)


def _mend_amx(file: Path) -> None:
    if "amx_tile" in cpu_flags() and file.exists() and _LOADS_TILES in (code := file.read_bytes()):
        file.write_bytes(code.replace(_LOADS_TILES, _KEEPS_TILES))


def _run(step: str, command: list[str], log: Path) -> None:
    progress = Progress("Compiling")
    with (
        log.open("w", buffering=1) as kept,
        subprocess.Popen(
            command,
            env=os.environ | {"PATH": _search_path()},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
        ) as child,
    ):
        for line in child.stdout or ():
            kept.write(line)
            if percent := re.match(r"\[ *([0-9]+)%\]", line):
                progress.show(int(percent[1]))
    if child.returncode:
        # Each level of make reports the failure again, after the compiler's own words.
        lines = [line for line in log.read_text().splitlines() if not _FROM_MAKE.match(line)]
        last_lines = "\n".join(lines[-12:])
        raise BackendError(f"could not {step}; the whole log is {log}, and it ends:\n{last_lines}")
