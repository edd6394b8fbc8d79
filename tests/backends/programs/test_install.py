import platform
import shutil
import sys
import tarfile
from pathlib import Path

import pytest
from click.testing import CliRunner

from backends.errors import BackendError
from backends.hardware import drivers
from backends.programs import install as installing
from backends.programs import source
from backends.programs.binaries import default_binary_for, find_binary
from backends.programs.install import install_best
from backends.programs.installs import Install, Origin, finished_installs
from backends.programs.instructions import cpu_kind
from backends.programs.release import PINNED_BUILD, Releases
from backends.spec import WorkerSpec
from gateway.cli.main import main
from tests.support.cache import cache
from tests.support.installs import CUDA, SOFTWARE, VULKAN, installed, listing, program
from tests.support.releases import archive


def run(*words):
    return CliRunner().invoke(main, ["install", *words], catch_exceptions=False)


def test_the_pinned_release_is_the_first_choice(github, bare):
    files = {
        "llama-server": listing(),
        "libggml.so.1.0": "library",
        "libggml.so.1": {"type": tarfile.SYMTYPE, "linkname": "libggml.so.1.0"},
    }
    github.publish(PINNED_BUILD, "ubuntu-x64", files)
    binary = Path(default_binary_for(cache(), WorkerSpec(""), None))
    assert binary == bare / f"llama.cpp/cpu-release-{PINNED_BUILD}/bin/llama-server"
    assert binary.with_name("libggml.so.1").read_text() == "library"
    assert not list((bare / "downloads").iterdir())
    github.requests.clear()
    assert (run().stdout, github.requests) == (f"{binary}\n", [])


@pytest.mark.parametrize(
    ("system", "machine", "backend", "flavour"),
    [
        ("linux", "x86_64", "vulkan", "ubuntu-vulkan-x64"),
        ("linux", "x86_64", "rocm", "ubuntu-rocm-10.0-x64"),
        ("linux", "x86_64", "cuda", "ubuntu-cuda-12.8-x64"),
        ("linux", "aarch64", "cuda", "ubuntu-cuda-13.5-arm64"),
        ("linux", "aarch64", "cpu", "ubuntu-arm64"),
        ("darwin", "arm64", "cpu", "macos-arm64"),
        ("darwin", "x86_64", "cpu", "macos-x64"),
    ],
)
def test_each_machine_gets_its_archive(github, monkeypatch, system, machine, backend, flavour):
    linux = "x64 arm64 vulkan-x64 vulkan-arm64 rocm-10.0-x64 sycl-fp16-x64 openvino-2026.4-x64"
    cuda = [f"ubuntu-cuda-{rest}" for rest in ("13.5-x64", "12.8-x64", "13.5-arm64")]
    for name in [*(f"ubuntu-{rest}" for rest in linux.split()), *cuda, "macos-arm64", "macos-x64"]:
        github.publish(PINNED_BUILD, name, {"llama-server": listing(), "flavour": name})
    for name in cuda:
        github.publish(PINNED_BUILD, name, {"libcudart.so": name}, prefix="cudart-")
    monkeypatch.setattr(sys, "platform", system)
    monkeypatch.setattr(platform, "machine", lambda: machine)
    binary = Releases(cache(), None).install(backend).program
    assert binary.with_name("flavour").read_text() == flavour
    runtimes = [path.read_text() for path in binary.parent.glob("libcudart.so")]
    assert runtimes == ([flavour] if backend == "cuda" else [])


def test_latest_is_the_newest_build_that_has_our_archive(github):
    for build, flavour in [(9999, "ubuntu-x64"), (13002, "macos-x64"), (13001, "ubuntu-x64")]:
        github.publish(build, flavour, {"llama-server": listing()})
    assert "cpu-release-13001" in run("--build", "latest").stdout
    older = run("--build", "b9999")
    assert "cpu-release-9999" in older.stdout
    assert "Workers still take" in older.stderr
    assert "cpu-release-13001" in find_binary(cache(), None)


@pytest.mark.parametrize(
    ("files", "fields", "reason"),
    [
        ({}, {"digest": "sha256:" + "0" * 64}, "published SHA-256"),
        ({}, {"digest": None}, "no published SHA-256"),
        ({"llama-server": "#!/bin/sh\necho 'GLIBC_2.38 not found' >&2; exit 1"}, {}, "GLIBC_2.38"),
        ({"llama-server": "not a program"}, {}, "Exec format error"),
        ({"../../../../escaped": "x"}, {}, "leads out"),
        ({"/escaped": "x"}, {}, "leads out"),
        ({"up": {"type": tarfile.SYMTYPE, "linkname": "../.."}}, {}, "leads out"),
        ({"up": {"type": tarfile.SYMTYPE, "linkname": "/"}}, {}, "leads out"),
        ({"pipe": {"type": tarfile.FIFOTYPE}}, {}, "neither a file"),
    ],
)
def test_a_bad_archive_gives_way_to_conda_forge(github, bare, caplog, files, fields, reason):
    github.publish(PINNED_BUILD, "ubuntu-x64", {"llama-server": listing()} | files, **fields)
    assert install_best(cache(), ["cpu"]).origin is Origin.CONDA
    assert reason in caplog.text
    assert [install.origin for install in finished_installs(cache())] == [Origin.CONDA]
    assert not list(bare.rglob("escaped"))


@pytest.mark.parametrize(
    ("refusal", "reason"),
    [
        (None, "does not have that build"),
        ((403, b"{}", {"X-RateLimit-Remaining": "0"}), "too many requests"),
        ((429, b"{}"), "too many requests"),
        ((200, b"<html>Sign in to this network</html>"), "list of releases"),
    ],
)
def test_a_refusing_server_is_asked_once(github, caplog, refusal, reason):
    github.refusal = refusal
    assert install_best(cache(), ["cuda", "vulkan", "cpu"]) == Install(
        cache(), "cpu", Origin.CONDA, "9222"
    )
    assert reason in caplog.text
    assert len(github.requests) == 1


def test_an_old_glibc_is_found_before_any_download(github, monkeypatch):
    monkeypatch.setattr(platform, "libc_ver", lambda: ("glibc", "2.36"))
    with pytest.raises(BackendError, match=r"needs glibc 2\.38, and this has glibc 2\.36"):
        Releases(cache(), None).install("cuda")
    assert not github.requests


@pytest.mark.parametrize("cuda", ["works", "is absent", "lists nothing"])
@pytest.mark.parametrize("vulkan", [VULKAN, SOFTWARE])
def test_auto_installs_the_best_backend_that_works(github, monkeypatch, cuda, vulkan):
    monkeypatch.setattr(drivers, "gpu_backends", lambda *_: ["cuda", "vulkan"])
    if cuda != "is absent":
        server = listing(CUDA) if cuda == "works" else listing()
        github.publish(PINNED_BUILD, "ubuntu-cuda-12.8-x64", {"llama-server": server})
        github.publish(PINNED_BUILD, "ubuntu-cuda-12.8-x64", {"libcudart.so": ""}, "cudart-")
    github.publish(PINNED_BUILD, "ubuntu-vulkan-x64", {"llama-server": listing(vulkan)})
    github.publish(PINNED_BUILD, "ubuntu-x64", {"llama-server": listing()})
    binary = default_binary_for(cache(), WorkerSpec(""), None)
    best = "cuda" if cuda == "works" else "vulkan" if vulkan == VULKAN else "cpu"
    assert f"/{best}-release-" in binary
    github.requests.clear()
    assert (default_binary_for(cache(), WorkerSpec(""), None), github.requests) == (binary, [])


def test_search_order(bare):
    program(bare / "llama.cpp/cpu-8224/bin/llama-server")
    assert find_binary(cache(), None) is None, "an interrupted install is not one"
    installed(bare, "cpu-source-99999-00000000")
    assert find_binary(cache(), None) is None, "it was built for another processor"
    (bare / "llama.cpp/cpu-latest/conda-meta").mkdir(parents=True)
    (bare / "llama.cpp/cpu-latest/conda-meta/llama.cpp-9222-cpu_mkl_h0_0.json").touch()
    from_worst_to_best = [
        ("cpu-8224",),
        ("cpu-latest",),
        ("cpu-13000",),
        ("cpu-release-9999",),
        ("cpu-release-12651",),
        (f"cpu-source-12651-{cpu_kind()}",),
        ("cpu-release-12652",),
        ("vulkan-latest", VULKAN),
        ("cuda-9222", CUDA),
        ("vulkan-release-12651", VULKAN),
        ("cuda-release-12651", CUDA),
    ]
    for name, *devices in from_worst_to_best:
        assert installed(bare, name, *devices) == find_binary(cache(), None)
    assert "cpu-release-12652" in default_binary_for(cache(), WorkerSpec("", backend="cpu"), None)
    on_path = program(bare / "path/llama-server")
    assert find_binary(cache(), None) == on_path
    own = program(bare / "path/own")
    assert find_binary(cache(), own) == find_binary(cache(), "own") == own


@pytest.mark.parametrize("backend", ["auto", "cpu"])
def test_a_gpu_build_that_no_longer_starts_is_passed_over(bare, backend):
    working = installed(bare, "cpu-release-12651")
    Path(installed(bare, "cuda-release-13000")).write_text("#!/bin/sh\nexit 127\n")
    assert default_binary_for(cache(), WorkerSpec("", backend=backend), None) == working


def test_a_bad_configured_binary_is_an_error(bare):
    (bare / "plain").touch()
    for name, message in [("absent", "not found"), ("plain", "not executable"), (".", "folder")]:
        with pytest.raises(BackendError, match=message):
            find_binary(cache(), str(bare / name))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--build", "../1"], "not a llama.cpp build"),
        (["--backend", "sycl"], "not one of"),
        (["--backend", "cuda"], "install the NVIDIA driver"),
        (["--from-source", "--build", "1"], "leave out --build"),
        (["--from-source"], "a C++ compiler (`c++`) and CMake"),
    ],
)
def test_refusals_come_before_any_download(bare, monkeypatch, words, message):
    monkeypatch.delenv("CXX", raising=False)
    result = run(*words)
    assert result.exit_code != 0
    assert message in result.stderr
    assert not list(bare.iterdir())


def test_an_unusable_cache_names_the_fix(bare):
    (bare / "llama.cpp").touch()
    with pytest.raises(BackendError, match="LLAMA_GATEWAY_CACHE_DIR"):
        installing.install_from_conda(cache(), "cpu")


def test_a_failed_compilation_goes_on_where_it_stopped(tmp_path, monkeypatch):
    """With a small CMake project in place of llama.cpp. The slow suite builds the real one."""
    monkeypatch.setenv("LLAMA_GATEWAY_CACHE_DIR", str(tmp_path))
    if not shutil.which("cmake"):
        pytest.skip("needs CMake")
    project = {
        "CMakeLists.txt": "cmake_minimum_required(VERSION 3.14)\nproject(small C)\n"
        "set(CMAKE_RUNTIME_OUTPUT_DIRECTORY bin)\nadd_executable(llama-server first.c main.c)",
        "first.c": "int first;",
        "main.c": f'#include "{tmp_path}/late.h"\nint main(void) {{ return 0; }}',
    }
    packed = tmp_path / "source.tar.gz"
    packed.write_bytes(archive("top/vendor/llama.cpp", project))
    monkeypatch.setattr(source, "source_archive", lambda _: packed)
    with pytest.raises(BackendError, match=r"(?s)could not compile.*late\.h"):
        source.install_from_source(cache(), "cpu")
    assert not finished_installs(cache())
    packed.unlink()
    (tmp_path / "late.h").touch()
    done = source.install_from_source(cache(), "cpu")
    log = (done.folder / "build.log").read_text()
    assert ("first.c" in log, "main.c" in log) == (False, True)
    assert finished_installs(cache()) == [done]
