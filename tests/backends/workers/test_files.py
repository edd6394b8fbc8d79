"""Which changes to a worker's files harm it, which call for a new load, and which mean nothing."""

import asyncio
import mmap
import os
import shutil

import pytest

from backends.errors import FilesChanged
from backends.workers import files
from backends.workers.files import ModelFiles

MAPPED = ["m-00001-of-00002.gguf", "m-00002-of-00002.gguf", "draft.gguf"]
COPIED = ["mmproj.gguf", "lora.gguf", "scaled.gguf", "vector.gguf", "own.jinja"]
OPTIONS = {
    "model": MAPPED[0],
    "model-draft": "draft.gguf",
    "mmproj": "mmproj.gguf",
    "lora": "lora.gguf",
    "lora-scaled": "scaled.gguf:0.5",
    "control-vector": "vector.gguf",
    "chat-template-file": "own.jinja",
}
CONTENT = bytes(range(250))


def back_up(path):
    """Backup tools read a file, and then put its access time back."""
    status = path.stat()
    shutil.copy2(path, "backup")
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def replace(path):
    path.with_name("new").write_bytes(b"new")
    os.replace("new", path)


def change_a_byte(path):
    with path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as data:
        data[-1] = 0


def change_and_put_the_time_back(path):
    status = path.stat()
    change_a_byte(path)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def change_under_another_name(path):
    change_a_byte(path.rename(path.with_name("moved")))


HARMLESS = {
    "touch": lambda path: path.touch(),
    "old time": lambda path: os.utime(path, (0, 0)),
    "chmod": lambda path: path.chmod(0o400),
    "hard link": lambda path: os.link(path, "link"),
    "backup": back_up,
    "same bytes": lambda path: path.write_bytes(CONTENT),
    "deleted": lambda path: path.unlink(),
}
WRITES = [
    change_a_byte,
    change_and_put_the_time_back,
    change_under_another_name,
    lambda path: os.truncate(path, 100),
]


@pytest.fixture
def after(tmp_path, monkeypatch):
    """Whether a running worker is harmed by some changes, and whether it is outdated."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(files, "BLOCK_BYTES", 100)
    monkeypatch.setattr(files, "_known_checksums", {})
    for name in MAPPED + COPIED:
        (tmp_path / name).write_bytes(CONTENT)

    async def scenario(name, changes):
        watched = ModelFiles.of_options(OPTIONS)
        await watched.open()
        while len(files._known_checksums) < len(MAPPED + COPIED):
            await asyncio.sleep(0.001)
        try:
            for change in changes:
                await asyncio.sleep(0.011)  # Some systems' file times move in steps of 10 ms.
                change(tmp_path / name)
                await watched.check()
            return False, await watched.are_outdated()
        except FilesChanged:
            return True, await watched.are_outdated()
        finally:
            await watched.close()

    return lambda name, *changes: asyncio.run(scenario(name, changes))


@pytest.mark.parametrize("name", MAPPED + COPIED)
@pytest.mark.parametrize("change", HARMLESS)
def test_a_file_with_the_same_content_has_not_changed(after, name, change):
    assert after(name, HARMLESS[change]) == (False, False)


@pytest.mark.parametrize("name", MAPPED + COPIED)
def test_a_replaced_file_only_calls_for_a_new_load(after, name):
    assert after(name, replace) == (False, True)


@pytest.mark.parametrize("name", MAPPED + COPIED)
@pytest.mark.parametrize("write", WRITES)
def test_a_write_harms_the_worker_if_it_has_mapped_the_file(after, name, write):
    assert after(name, HARMLESS["touch"], write) == (name in MAPPED, True)


def test_a_write_that_comes_before_the_checksums_is_not_taken_for_the_loaded_content(tmp_path):
    (path := tmp_path / "m.gguf").write_bytes(CONTENT)
    os.utime(path, (0, 0))
    file = files.WatchedFile(str(path))
    change_a_byte(path)
    file.record()
    file.compare()
    file.close()
    assert file.is_overwritten
