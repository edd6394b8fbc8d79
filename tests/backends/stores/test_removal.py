"""What `rm` deletes, what it frees and what it leaves."""

import os
import shutil
import subprocess
import sys

import pytest
from huggingface_hub.utils._shared_blobs import publish_blob_to_shared_store

from backends.errors import BackendError
from backends.stores.hugging_face import in_hub_cache
from backends.stores.removal import plan_removal

OPENS = "file = open(input())"
MAPS = (
    "import ctypes, os; fd = os.open(input(), os.O_RDONLY); "
    "ctypes.CDLL(None).mmap(None, ctypes.c_size_t(4), 1, 1, fd, ctypes.c_long(0)); os.close(fd)"
)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    return tmp_path / "hub"


def download(hub, repository, name="m-Q8_0.gguf", size=4, shared=False):
    """Lays a file out as huggingface-hub does, and returns its link in the snapshot."""
    folder = hub / f"models--u--{repository}"
    blob, link = folder / "blobs" / f"etag{size}", folder / "snapshots/c" / name
    for path in (blob, link):
        path.parent.mkdir(parents=True, exist_ok=True)
    blob.write_bytes(bytes(size))
    link.symlink_to(os.path.relpath(blob, link.parent))
    if shared:
        assert publish_blob_to_shared_store(
            blob_path=str(blob), xet_hash="a" * 64, cache_dir=hub, expected_size=size
        )
    return link


def removal_of(hub, name):
    models = in_hub_cache(hub).models
    return plan_removal(next(model for model in models if model.name == name), models)


@pytest.mark.parametrize("holds", [OPENS, MAPS], ids=["open", "mapped"])
def test_a_model_is_in_use_though_no_command_line_names_it(hub, holds):
    link = download(hub, "r")
    blob, removal = link.resolve(), removal_of(hub, "u/r:Q8_0")
    argv = [sys.executable, "-Suc", f"{holds}; print(); import sys; sys.stdin.read()"]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as server:
        server.stdin.write(f"{link}\n".encode())
        server.stdout.readline()
        with pytest.raises(BackendError, match=f"by process {server.pid}"):
            removal.carry_out()
    removal.carry_out()
    assert not blob.exists()


@pytest.mark.parametrize(("other", "stays"), [("refs/main", False), ("my-notes.txt", True)])
def test_a_repository_goes_with_its_last_model_unless_the_user_has_a_file_there(hub, other, stays):
    download(hub, "r")
    file = hub / "models--u--r" / other
    file.parent.mkdir(exist_ok=True)
    file.touch()
    removal_of(hub, "u/r:Q8_0").carry_out()
    assert (in_hub_cache(hub).models, file.exists()) == ([], stays)


def test_the_command_frees_a_shared_blob_with_its_last_repository(user):
    hub = user.home / ".cache/huggingface/hub"
    links = [download(hub, repository, size=3 << 20, shared=True) for repository in "ab"]
    stored = links[0].resolve()
    assert user.run("rm", "-y", "u/a").stdout == "Deleted u/a:Q8_0 (0 MiB)\n"
    assert links[1].stat().st_size == 3 << 20
    assert user.run("rm", "-y", "u/b").stdout == "Deleted u/b:Q8_0 (3 MiB)\n"
    assert not stored.exists()
    assert not list(hub.glob("models--*"))


def test_the_command_takes_a_preset_whose_file_is_of_an_earlier_commit(user):
    hub = user.home / ".cache/huggingface/hub"
    earlier = download(hub, "r")
    shutil.copytree(earlier.parent, earlier.parent.with_name("d"), symlinks=True)
    (hub / "models--u--r/refs").mkdir()
    (hub / "models--u--r/refs/main").write_text("d")
    (user.home / "m.ini").write_text(f"[mine]\nmodel = {earlier}\n")
    assert user.run("rm", "-y", "mine", "--models-preset", "m.ini").returncode == 0
    assert not list(hub.glob("models--*"))


def test_a_blob_stays_while_another_file_links_to_it(hub):
    download(hub, "r")
    twin = download(hub, "r", "m-F16.gguf")
    removal = removal_of(hub, "u/r:Q8_0")
    removal.carry_out()
    assert (removal.size, twin.exists()) == (0, True)


def test_a_broken_link_beside_the_model_is_no_obstacle(hub):
    blob = download(hub, "r").resolve()
    download(hub, "r", "m-F16.gguf", size=8).resolve().unlink()
    removal = removal_of(hub, "u/r:Q8_0")
    removal.carry_out()
    assert (removal.size, blob.exists()) == (4, False)


def test_a_users_own_file_that_the_cache_links_to_stays(hub, tmp_path):
    link = download(hub, "r")
    own = link.resolve().rename(tmp_path / "own.gguf")
    link.unlink()
    link.symlink_to(own)
    removal = removal_of(hub, "u/r:Q8_0")
    removal.carry_out()
    assert (removal.size, link.is_symlink(), own.exists()) == (0, False, True)
