"""The store of saved states on disk, and which workers may share it."""

import asyncio
import os
import shutil
import time

import pytest

from backends.cache import Cache
from backends.workers.prompts import shape
from backends.workers.prompts.disk import DiskStore
from backends.workers.prompts.prompt import Mark
from backends.workers.prompts.table import Saved
from gateway.routing.factory import WorkerFactory
from gateway.settings import Settings

KEY = "0" * 32
DAY = 24 * 3600


def fill(store, sizes):
    async def add_all():
        await store.open()
        for number, size in enumerate(sizes):
            state = Saved(f"{KEY}.{number:016x}", KEY, (), Mark(1, number), None, number, 1, size)
            if store.make_room(size):
                (partial := store.folder / f"{state.name}.partial").write_bytes(bytes(size))
                await store.add(partial, state)

    asyncio.run(add_all())
    return [state.tokens for state in store.index.states.values()]


def test_the_oldest_states_make_room_unless_that_cannot_help(tmp_path):
    store = DiskStore(Cache(tmp_path), max_bytes=3500, save_seconds=10)
    assert fill(store, [1000, 1000, 1000, 1000, 4000]) == [1, 2, 3]


def test_a_full_disk_drops_old_states(tmp_path, monkeypatch):
    def usage(folder):
        return real._replace(total=20_000, free=3500 - store.index.size)

    store, real = DiskStore(Cache(tmp_path), 1 << 30, 10), shutil.disk_usage(tmp_path)
    monkeypatch.setattr(shutil, "disk_usage", usage)
    assert fill(store, [1000] * 4) == [2, 3]


def test_llama_4_slides_unless_its_file_says_otherwise():
    metadata = {"general.architecture": "llama4"}
    assert shape.needs_checkpoints(metadata, {})
    assert not shape.needs_checkpoints(metadata | {"llama4.attention.sliding_window": 0}, {})


def test_every_shard_decides_which_states_fit(tmp_path):
    first, second = (tmp_path / f"m-0000{number}-of-00002.gguf" for number in (1, 2))
    first.touch()

    def key_with(content):
        second.unlink(missing_ok=True)
        second.write_bytes(content)
        return shape.state_key("server", "b1", {"model": str(first)}, {})

    assert key_with(b"a") != key_with(b"bb")


def test_only_the_stores_own_files_are_deleted(tmp_path):
    theirs = {"notes.txt", "chat.bin", "mine.state", "mine.json", "old.partial", f"{KEY}.state"}
    ours = {f"{KEY}.{'1' * 16}.partial", f"{KEY}.0.1234abcd"}
    (folder := tmp_path / "slots").mkdir()
    for name in theirs | ours:
        (folder / name).write_bytes(bytes(10_000))
        os.utime(folder / name, (0, 0))
    fill(DiskStore(Cache(tmp_path), max_bytes=1000, save_seconds=10), [100])
    name = f"{KEY}.{0:016x}"
    assert {path.name for path in folder.iterdir()} == theirs | {f"{name}.state", f"{name}.json"}


def last_used(store, number, days_ago):
    then = time.time() - days_ago * DAY
    os.utime(store.path_of(f"{KEY}.{number:016x}"), (then, then))


def test_a_state_expires_unless_it_is_used(tmp_path):
    store = DiskStore(Cache(tmp_path), 10_000, 10, keep_seconds=7 * DAY)
    fill(store, [100] * 3)
    for number, days_ago in enumerate([8, 6, 8]):
        last_used(store, number, days_ago)
    assert asyncio.run(store.is_sound(store.index.states[f"{KEY}.{2:016x}"]))
    asyncio.run(store.sweep())
    assert [state.tokens for state in store.index.states.values()] == [1, 2]
    assert store.index.size == 200 and len(os.listdir(store.folder)) == 4


@pytest.mark.parametrize(("flags", "kept"), [({}, [1]), ({"slot_cache_days": 0}, [0, 1])])
def test_a_states_age_outlasts_a_restart(tmp_path, flags, kept):
    fill(store := DiskStore(Cache(tmp_path), 10_000, 10), [100] * 2)
    last_used(store, 0, 7.1)
    last_used(store, 1, 6.9)
    assert fill(WorkerFactory(Settings(cache_dir=tmp_path, **flags)).store, []) == kept
