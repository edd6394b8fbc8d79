import platform
import sys

import pytest

from backends.hardware import drivers
from backends.programs import downloads
from backends.programs import install as installing
from backends.programs.installs import Install, Origin
from tests.support.cache import cache
from tests.support.installs import installed
from tests.support.releases import ReleaseServer


@pytest.fixture
def bare(tmp_path, monkeypatch):
    monkeypatch.setenv("LLAMA_GATEWAY_CACHE_DIR", str(tmp_path))
    monkeypatch.delenv("LLAMA_GATEWAY_LLAMA_SERVER", raising=False)
    monkeypatch.setattr(downloads, "PAUSES", (0,) * len(downloads.PAUSES))
    monkeypatch.setenv("PATH", str(tmp_path / "path"))
    monkeypatch.setattr(drivers, "gpu_backends", lambda *_: [])
    return tmp_path


@pytest.fixture
def github(bare, monkeypatch):
    def from_conda(_, backend, build):
        installed(bare, f"{backend}-9222")
        return Install(cache(), backend, Origin.CONDA, "9222")

    monkeypatch.setattr(installing, "install_from_conda", from_conda)
    monkeypatch.setattr(platform, "machine", lambda: "x86_64")
    monkeypatch.setattr(platform, "libc_ver", lambda: ("glibc", "2.39"))
    monkeypatch.setattr(sys, "platform", "linux")
    with ReleaseServer() as server:
        monkeypatch.setenv("LLAMA_GATEWAY_RELEASES_URL", server.url)
        yield server
        server.open.set()
        server.shutdown()
