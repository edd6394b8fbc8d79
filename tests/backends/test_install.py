import subprocess

import pytest

from backends.binaries import ensure_binary, find_binary
from backends.errors import BackendError
from backends.install import install


def program(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch(0o755)
    return str(path)


@pytest.fixture
def bare(tmp_path, monkeypatch):
    monkeypatch.setenv("LLAMA_GATEWAY_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path / "path"))
    return tmp_path


def test_installs_a_working_server():
    result = subprocess.run([install(), "--help"], capture_output=True, text=True, check=True)
    assert "--ctx-size" in result.stdout


def test_search_order(bare):
    cached = program(bare / "llama.cpp/cpu-8224/bin/llama-server")
    assert find_binary(None) is None, "an interrupted install is not one"
    (bare / "llama.cpp/cpu-8224/.finished").touch()
    assert ensure_binary(None) == str(install("cpu", "b8224")) == cached
    on_path = program(bare / "path/llama-server")
    assert find_binary(None) == on_path
    own = program(bare / "path/own")
    assert find_binary(own) == find_binary("own") == own


def test_a_bad_configured_binary_is_an_error(bare):
    (bare / "plain").touch()
    for name, message in [("absent", "not found"), ("plain", "not executable"), (".", "folder")]:
        with pytest.raises(BackendError, match=message):
            ensure_binary(str(bare / name))


@pytest.mark.parametrize(("backend", "build"), [("rocm", None), ("cpu", "../1")])
def test_refuses_unknown_choices(bare, backend, build):
    with pytest.raises(BackendError, match=build or backend):
        install(backend, build)


def test_an_unusable_cache_names_the_fix(bare):
    (bare / "llama.cpp").touch()
    with pytest.raises(BackendError, match="LLAMA_GATEWAY_CACHE_DIR"):
        install()
