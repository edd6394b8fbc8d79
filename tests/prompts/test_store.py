"""The store of saved states, and which workers may share it."""

import asyncio
import os
import time

import pytest

from backends.cache import Cache
from backends.workers.prompts import shape
from backends.workers.prompts.policy import Saved
from backends.workers.prompts.prompt import Mark
from backends.workers.prompts.store import StateStore

KEY = "0" * 32


def test_a_state_makes_room_by_replacing_its_own_earlier_one(tmp_path):
    async def add(tokens, replaces=()):
        with store.partial(KEY) as file:
            file.write_bytes(bytes(10_000))
            state = Saved("", (Mark(1, 1),), 0, 1, tokens)
            await store.add(file, state, time.monotonic(), used=tokens, replaces=list(replaces))

    async def fill():
        await store.open()
        for tokens in (1, 2, 3):
            await add(tokens)
        await add(4, replaces=store.states(KEY)[-1:])

    store = StateStore(Cache(tmp_path), max_bytes=35_000, save_seconds=10)
    asyncio.run(fill())
    assert [state.tokens for state in store.states(KEY)] == [1, 2, 4]


def test_a_size_that_has_used_up_the_time_is_not_tried_again(tmp_path):
    async def save():
        async with asyncio.timeout(store.save_seconds):
            with store.timed(size):
                await asyncio.Future()

    store, size = StateStore(Cache(tmp_path), max_bytes=1 << 40, save_seconds=0.05), 1 << 30
    assert not store.would_take_too_long(size)
    with pytest.raises(TimeoutError):
        asyncio.run(save())
    assert store.would_take_too_long(size) and not store.would_take_too_long(size // 100)


def test_llama_4_slides_unless_its_file_says_otherwise():
    metadata = {"general.architecture": "llama4"}
    assert shape.needs_checkpoints(metadata, {})
    assert not shape.needs_checkpoints(metadata | {"llama4.attention.sliding_window": 0}, {})


def test_only_the_stores_own_files_are_deleted(tmp_path):
    async def fill():
        await store.open()
        with store.partial(KEY) as file:
            file.write_bytes(bytes(100))
            await store.add(file, Saved("", (Mark(1, 1),), 0, 1, 1), 0, time.time(), [])

    theirs = {"notes.txt", "chat.bin", "mine.state", "mine.json", "old.partial", f"{KEY}.state"}
    ours = {f"{KEY}.{'1' * 16}.partial", f"{KEY}.0.1234abcd"}
    (folder := tmp_path / "slots").mkdir()
    for name in theirs | ours:
        (folder / name).write_bytes(bytes(10_000))
        os.utime(folder / name, (0, 0))
    store = StateStore(Cache(tmp_path), max_bytes=1000, save_seconds=10)
    asyncio.run(fill())
    (state,) = store.states(KEY)
    left = {path.name for path in folder.iterdir()}
    assert left == theirs | {f"{state.name}.state", f"{state.name}.json"}
