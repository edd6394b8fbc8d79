"""Moves one worker's states out of its slots and back: to memory first, and from there to disk."""

import asyncio
import logging
import math
import secrets
import shutil
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from backends.errors import BackendError, WorkerLost, WorkerRefused
from backends.threads import in_background
from backends.workers.prompts.disk import DiskStore
from backends.workers.prompts.memory import MemoryStore
from backends.workers.prompts.policy import WORTH_A_FILE
from backends.workers.prompts.prompt import SlotPrompt
from backends.workers.prompts.slots import Slots
from backends.workers.prompts.table import Saved, Slot, State

logger = logging.getLogger(__name__)
HOPED_FOR_SPEED = 4e9
"""The bytes a second that we assume of a store that has not been measured."""
SHOWS_THE_SPEED = 16 << 20
"""A smaller file says nothing of a store's speed, since the request takes most of the time."""
Write = Callable[[Path], Awaitable[object]]


class StateStore:
    """Owns the worker's store in memory, and what its saves have shown of sizes and speed."""

    def __init__(
        self,
        slots: Slots,
        disk: DiskStore,
        memory: MemoryStore,
        key: str,
        bytes_for: Callable[[int], int],
    ) -> None:
        """`bytes_for` estimates the size of so many tokens, until a save has shown it."""
        self.disk = disk
        self.key = key
        """Equal for workers that can restore each other's states."""
        self._slots = slots
        self._memory = memory
        self._bytes_for = bytes_for
        self._last_saved: Saved | None = None
        self._spilling = asyncio.Lock()

    @property
    def has_memory(self) -> bool:
        return self._memory.max_bytes > 0

    def best_for(self, prompt: SlotPrompt) -> Saved | None:
        """The state that spares this prompt the most, if restoring is quicker than computing."""
        best, reach = None, WORTH_A_FILE - 1
        for store in (self._memory, self.disk):
            if state := store.index.best(self._scope(prompt), prompt, reach):
                gain = state.seconds * state.reach(prompt) / state.end.length
                if gain > state.size / (store.speed or HOPED_FOR_SPEED):
                    best, reach = state, state.reach(prompt)
        return best

    def seconds_to_copy(self, state: State) -> float:
        """How long an optional save would take. Infinite if it would push out another state."""
        size, memory, disk = self._size_of(state), self._memory, self.disk
        room = memory.room if memory.max_bytes else disk.max_bytes - disk.index.size
        speed = (memory.speed if memory.max_bytes else disk.speed) or HOPED_FOR_SPEED
        return size / speed if size < room else math.inf

    async def save(
        self, slot: int | None, state: State, *, is_shared: bool = False, to_disk: bool = False
    ) -> Saved | None:
        """A state that `is_shared` is a beginning of many conversations, and none replaces it."""
        prompt = state.prompt
        scope = self._scope(prompt)
        for store in (self._memory, self.disk):
            if (existing := store.index.at(scope, state.end)) and existing.end == state.end:
                return existing
        name = f"{self.key}.{secrets.token_hex(8)}"
        conversation = None if is_shared else prompt.mark(prompt.asked)
        saved = Saved(
            name, scope, state.resumes, state.end, conversation, state.tokens, state.seconds
        )

        async def write(file: Path) -> None:
            # The worker empties an idle slot by itself when its context runs out.
            if (await self._slots.act(slot, "save", file.name))["n_saved"] < state.tokens // 2:
                raise LookupError("the slot no longer holds it")

        with only_a_miss("save"):
            saved = replace(saved, size=self._size_of(state))
            async with asyncio.timeout(self.disk.save_seconds):
                in_memory = None if to_disk else await self._into_memory(saved, write)
                self._last_saved = in_memory or await self._onto_disk(saved, write)
            if state.replaces and not is_shared:
                self._remove(state.replaces)
            return self._last_saved
        return None

    async def restore(self, slot: int | None, state: Saved) -> bool:
        with only_a_miss("restore"):
            try:
                # Restoring is only worth as long as computing would take.
                async with asyncio.timeout(max(state.seconds, self.disk.save_seconds)):
                    await self._restore(slot, state)
            except WorkerLost:
                self._remove(state)  # The file may be what took the worker down.
                raise
            return True
        return False

    async def flush(self, slots: Sequence[Slot]) -> None:
        """Put these slots' states on disk, and then those in memory, as far as the disk has room.

        The newest come first, since the time may run out.
        """
        room, moved = self.disk.limit, list[Saved | None]()
        try:
            for slot in slots:
                if slot.state and self._size_of(slot.state) <= room:
                    moved.append(await self.save(slot.number, slot.state, to_disk=True))
                    room -= self._size_of(slot.state)
            for state in reversed(list(self._memory.index.states.values())):
                if state.size <= room:
                    moved.append(await self._spill(state))
                    room -= state.size
        finally:
            for state in filter(None, reversed(moved)):
                self.disk.touch(state)

    def close(self) -> None:
        for state in list(self._memory.index.states.values()):
            self._memory.remove(state)

    async def is_refused(self) -> bool:
        """Whether the worker, which must be idle, will save nothing at all."""
        try:
            with suppress(OSError), self._partial() as scratch:
                await self._slots.act(0, "save", scratch.name)
        except WorkerRefused as refusal:
            return refusal.status == 501
        return False

    def _scope(self, prompt: SlotPrompt) -> str:
        return f"{self.key} {prompt.owner}"

    def _size_of(self, state: State) -> int:
        """A file holds so much for each token, and so much for each checkpoint."""
        if not (last := self._last_saved):
            return self._bytes_for(state.tokens)
        checkpoints = (len(state.resumes) + 1) / (len(last.resumes) + 1)
        return int(last.size * max(state.tokens / max(last.tokens, 1), checkpoints))

    async def _into_memory(self, state: Saved, write: Write) -> Saved | None:
        memory = self._memory
        while memory.index.states and memory.room <= state.size < memory.max_bytes:
            await self._spill(next(iter(memory.index.states.values())))
        if memory.room <= state.size:
            return None
        memory.create(state.name)
        try:
            with memory.path_of(state.name) as path, self._partial(link_to=path) as link:
                state = await self._timed(memory, state, write, link)
        except BaseException as error:
            memory.remove(state)
            if not isinstance(error, WorkerRefused):
                raise
            memory.max_bytes = 0  # A worker in a container cannot open our files.
            return None
        memory.index.add(state)
        return state

    async def _onto_disk(self, state: Saved, write: Write) -> Saved:
        disk = self.disk
        if disk.speed and state.size / disk.speed > disk.save_seconds:
            message = "a conversation of %d MiB takes longer to save than --slot-save-seconds"
            logger.warning(message, state.size >> 20)
            raise LookupError("the disk is too slow")
        while disk.max_bytes and disk.make_room(state.size):
            with self._partial() as file:
                try:
                    state = await self._timed(disk, state, write, file)
                    await disk.add(file, state)
                    return state
                except (WorkerRefused, OSError):
                    if (written := file.stat().st_size) <= state.size:
                        raise
                    # The file is larger than the room that was made for it.
                    state = replace(state, size=2 * written)
        raise LookupError("the store has no room for it")

    async def _timed(
        self, store: MemoryStore | DiskStore, state: Saved, write: Write, file: Path
    ) -> Saved:
        """Write the file if that pays, and learn the store's speed even if the time runs out."""
        if store.speed and 2 * state.size / store.speed > state.seconds:
            raise LookupError("it is quicker to compute it again")
        began = time.monotonic()
        try:
            await write(file)
        finally:
            if (size := file.stat().st_size) >= SHOWS_THE_SPEED:
                speed = size / (time.monotonic() - began)
                store.speed = (speed + (store.speed or speed)) / 2
        return replace(state, size=size)

    async def _spill(self, state: Saved) -> Saved | None:
        """Move a state from memory to disk.

        A shared beginning is dropped, since other states hold it.
        """
        async with self._spilling:
            moved = None
            if state.conversation and state.name in self._memory.index.states:
                with only_a_miss("move"), self._memory.path_of(state.name) as source:
                    moved = await self._onto_disk(
                        state, lambda file: in_background(lambda: shutil.copyfile(source, file))
                    )
            self._memory.remove(state)
            return moved

    async def _restore(self, slot: int | None, state: Saved) -> None:
        if state.name in self._memory.index.states:
            self._memory.index.add(state)
            with self._memory.path_of(state.name) as path, self._partial(link_to=path) as link:
                await self._slots.act(slot, "restore", link.name)
        elif await self.disk.is_sound(state):
            await self._slots.act(slot, "restore", self.disk.path_of(state.name).name)
        else:
            raise LookupError("its file is damaged or gone")

    def _remove(self, state: Saved) -> None:
        self._memory.remove(state)
        if state.name in self.disk.index.states:
            self.disk.remove(state)

    @contextmanager
    def _partial(self, link_to: Path | None = None) -> Iterator[Path]:
        """A name in the one folder that the worker can read and write, until the block ends."""
        path = self.disk.folder / f"{self.key}.{secrets.token_hex(8)}.partial"
        if link_to:
            path.symlink_to(link_to)
        else:
            path.touch(0o600)
        try:
            yield path
        finally:
            path.unlink(missing_ok=True)


@contextmanager
def only_a_miss(what: str) -> Iterator[None]:
    """Treat any fault as a cache miss, except a lost worker, which the turn has to deal with."""
    try:
        yield
    except WorkerLost:
        raise
    except (BackendError, OSError, LookupError) as error:
        logger.debug("could not %s a prompt cache: %s", what, str(error) or "it took too long")
