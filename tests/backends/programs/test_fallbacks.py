import platform
import sys
from pathlib import Path

import pytest

from backends.errors import BackendError
from backends.hardware import drivers
from backends.programs.advice import build_notices
from backends.programs.binaries import default_binary_for, find_binary
from backends.programs.fallbacks import replace_fallbacks
from backends.programs.install import install_best
from backends.programs.release import PINNED_BUILD
from backends.spec import WorkerSpec
from tests.support.cache import cache
from tests.support.installs import CUDA, VULKAN, installed, listing, program
from tests.support.releases import ReleaseServer
from tests.support.servers import GatewayServer, scripted, wait_until, write_ini

AUTO = WorkerSpec("a")


def publish_for_gpus(github, build=PINNED_BUILD):
    """Returns the name of the CUDA runtime's archive."""
    github.publish(build, "ubuntu-vulkan-x64", {"llama-server": listing(VULKAN)})
    github.publish(build, "ubuntu-cuda-12.8-x64", {"llama-server": listing(CUDA)})
    return github.publish(build, "ubuntu-cuda-12.8-x64", {"libcudart.so": ""}, "cudart-")


def taken():
    return Path(find_binary(cache(), None)).parents[1].name


def notices(spec=AUTO, binary=None):
    return build_notices(cache(), [spec], binary)


def start(spec=AUTO, binary=None):
    replace_fallbacks(cache(), [spec], binary)


@pytest.fixture
def nvidia(github, monkeypatch):
    monkeypatch.setattr(drivers, "gpu_backends", lambda *_: ["cuda", "vulkan"])


@pytest.fixture
def on_vulkan(github, nvidia):
    """An NVIDIA machine whose download of CUDA has failed."""
    github.broken = {publish_for_gpus(github)}
    default_binary_for(cache(), AUTO, None)
    github.requests.clear()


def test_a_fallback_is_named_until_a_later_start_replaces_it(github, on_vulkan):
    start()
    assert taken() == f"vulkan-release-{PINNED_BUILD}"
    (notice,) = notices()
    assert f"a fallback, llama.cpp build {PINNED_BUILD} for vulkan" in notice
    assert "cuda build cannot be used: 127.0.0.1" in notice
    assert "tries again" in notice

    github.broken.clear()
    start()
    assert (taken(), notices()) == (f"cuda-release-{PINNED_BUILD}", [])
    github.requests.clear()
    start()
    assert github.requests == []


def test_a_rate_limit_leaves_no_one_on_conda_forge(github):
    github.publish(PINNED_BUILD, "ubuntu-x64", {"llama-server": listing()})
    github.refusal = (403, b"{}", {"X-RateLimit-Remaining": "0"})
    default_binary_for(cache(), AUTO, None)
    assert taken() == "cpu-9222"
    assert "too many requests" in notices()[0]
    github.refusal = None
    start()
    assert (taken(), notices()) == (f"cpu-release-{PINNED_BUILD}", [])


def test_what_the_user_chose_is_no_fallback(github, bare, on_vulkan):
    github.broken.clear()
    vulkan = find_binary(cache(), None)
    choices = [
        (WorkerSpec("a", backend="vulkan"), None),
        (WorkerSpec("a", {"device": "Vulkan0"}), None),
        (WorkerSpec("a", backend="cpu"), None),
        (WorkerSpec("a", binary=vulkan), None),
        (AUTO, vulkan),
    ]
    for spec, binary in choices:
        start(spec, binary)
        assert notices(spec, binary) == []
    program(bare / "path/llama-server")
    start()
    assert (notices(), github.requests) == ([], [])


def test_a_backend_that_was_installed_by_name_stays(github, nvidia):
    publish_for_gpus(github)
    install_best(cache(), ["vulkan"])
    start()
    assert (taken(), notices()) == (f"vulkan-release-{PINNED_BUILD}", [])


def test_a_cause_on_this_machine_is_named_and_left_to_the_user(github, nvidia, monkeypatch):
    monkeypatch.setattr(platform, "libc_ver", lambda: ("glibc", "2.36"))
    publish_for_gpus(github)
    default_binary_for(cache(), AUTO, None)
    (notice,) = notices()
    assert "needs glibc 2.38" in notice
    assert "tries again" not in notice
    monkeypatch.setattr(platform, "libc_ver", lambda: ("glibc", "2.39"))
    install_best(cache(), ["cuda", "vulkan", "cpu"])
    assert (taken(), notices()) == (f"cuda-release-{PINNED_BUILD}", [])


@pytest.mark.parametrize("server", ["#!/bin/sh\nexit 127\n", listing()])
def test_a_better_build_that_does_not_work_changes_nothing(github, bare, nvidia, server):
    github.publish(PINNED_BUILD, "ubuntu-vulkan-x64", {"llama-server": listing(VULKAN)})
    github.publish(PINNED_BUILD, "ubuntu-cuda-12.8-x64", {"libcudart.so": ""}, "cudart-")
    github.broken = {github.publish(PINNED_BUILD, "ubuntu-cuda-12.8-x64", {"llama-server": server})}
    default_binary_for(cache(), AUTO, None)
    github.broken.clear()
    start()
    assert taken() == f"vulkan-release-{PINNED_BUILD}"
    assert not (bare / "llama.cpp/cuda-9222").exists()
    assert "tries again" not in notices()[0]
    github.requests.clear()
    start()
    assert github.requests == []


def test_a_newer_fallback_is_not_replaced_by_an_older_build(github, nvidia):
    publish_for_gpus(github)
    github.broken = {publish_for_gpus(github, 13000)}
    install_best(cache(), ["cuda", "vulkan", "cpu"], "latest")
    github.broken.clear()
    start()
    assert taken() == "cuda-release-13000"


def test_a_mistyped_build_does_not_end_the_tries(github, on_vulkan, monkeypatch):
    def not_on_conda_forge(*_, **__):
        raise BackendError("it has no such build")

    monkeypatch.setattr("backends.programs.install.install_from_conda", not_on_conda_forge)
    with pytest.raises(BackendError, match="does not have that build"):
        install_best(cache(), ["cuda", "vulkan", "cpu"], "99999")
    github.broken.clear()
    start()
    assert taken() == f"cuda-release-{PINNED_BUILD}"


@pytest.mark.parametrize(
    ("install", "trace"),
    [
        ("vulkan-release-12651", "downloads/llama-b12651-bin-ubuntu-cuda-12.8-x64.tar.gz"),
        ("vulkan-9222", "llama.cpp/release-failed"),
    ],
)
def test_a_fallback_of_an_earlier_release_is_used_and_replaced(
    github, bare, nvidia, install, trace
):
    installed(bare, install, VULKAN)
    (bare / trace).parent.mkdir(exist_ok=True)
    (bare / trace).touch()
    publish_for_gpus(github)
    assert taken() == install
    assert "fallback" in notices()[0]
    start()
    assert (taken(), notices()) == (f"cuda-release-{PINNED_BUILD}", [])


@pytest.mark.slow
@pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="publishes that archive"
)
def test_a_gateway_serves_on_its_fallback_while_it_downloads(tmp_path, llama_server):
    wrapper = f'#!/bin/sh\nexec {llama_server} "$@"\n'
    Path(installed(tmp_path, "cpu-9222")).write_text(wrapper)
    (tmp_path / "llama.cpp/release-failed").touch()
    model = {"model": scripted(tmp_path, "a", "Hi."), "backend": "cpu"}
    with ReleaseServer() as github:
        github.publish(PINNED_BUILD, "ubuntu-x64", {"llama-server": wrapper})
        github.open.clear()
        env = {
            "LLAMA_GATEWAY_LLAMA_SERVER": "",
            "LLAMA_GATEWAY_CACHE_DIR": str(tmp_path),
            "LLAMA_GATEWAY_RELEASES_URL": github.url,
        }
        with GatewayServer(write_ini(tmp_path, {"a": model}), env=env) as gateway:

            def binary_of_a_load():
                assert gateway.chat("a").is_success
                binary = gateway.http.get("/admin/doctor").json()["models"]["a"]["binary"]
                gateway.http.post("/models/unload", json={"model": "a", "wait": True})
                return binary

            def problems():
                return str(gateway.http.get("/admin/workers").json()["problems"])

            wait_until(lambda: "Try it" in gateway.log.read_text())
            assert "Workers take a fallback" in gateway.log.read_text()
            assert "fallback" in problems()
            assert "/cpu-9222/" in binary_of_a_load()
            github.open.set()
            wait_until(lambda: "in place of a fallback" in gateway.log.read_text())
            assert "fallback" not in problems()
            assert "/cpu-release-" in binary_of_a_load()
        github.shutdown()
