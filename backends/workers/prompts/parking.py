"""Moves one worker's states to the store, and back."""

import logging
import time
from contextlib import suppress
from typing import Any

from backends.errors import WorkerLost, WorkerRefused
from backends.workers.prompts import policy
from backends.workers.prompts.policy import Resident, Saved
from backends.workers.prompts.prompt import Mark, Prompt
from backends.workers.prompts.slots import AFTER_THE_LAST_CHECKPOINT, Slots, StateGone
from backends.workers.prompts.store import StateStore

logger = logging.getLogger(__name__)


class Parking:
    """Owns what has been learnt of this worker's files."""

    def __init__(
        self, slots: Slots, store: StateStore, key: str, whole_files: bool | None, is_dense: bool
    ) -> None:
        self.store = store
        self.key = key
        self._slots = slots
        self.whole_files = whole_files
        self._is_dense = is_dense

    @property
    def saved(self) -> list[Saved]:
        return self.store.states(self.key)

    async def is_refused(self) -> bool:
        """Whether the worker, which must be idle, will save nothing at all."""
        try:
            with suppress(OSError), self.store.partial(self.key) as scratch:
                await self._slots.save(0, scratch)
        except WorkerRefused as refusal:
            return refusal.status == 501
        return False

    async def restore(self, state: Saved) -> None:
        if not await self.store.is_sound(state):
            raise StateGone("its file is damaged or gone")
        slot = await self._slots.clear()
        try:
            await self._slots.restore(slot, self.store.file_of(state))
        except WorkerLost:
            self.store.remove(state)  # It may be what took the worker down.
            raise

    async def park(self, resident: Resident, in_slot: bool, every_cut: bool) -> None:
        """Save it, unless that has been done. `every_cut` spoils the worker's own copy."""
        prompt = resident.prompt
        if policy.is_saved(prompt.mark(prompt.stable), self.saved):
            return
        if self.whole_files is None:
            with self.store.partial(self.key) as scratch:
                self.whole_files = await self._slots.files_keep_checkpoints(scratch)
            in_slot = False
        if not in_slot:
            # Or the worker might cut back another conversation that begins alike.
            await self._slots.clear()
        if self.whole_files:
            content = await self._without_its_opening(prompt)
            await self._save(resident, content, resident.resumes, keep=[prompt.stable])
            return
        cuts = policy.exact_cuts(resident)
        keep = [*cuts, *prompt.partings]
        for cut in cuts if every_cut else cuts[:1]:
            if not policy.is_saved(prompt.mark(cut), self.saved):
                tokens = await self._exact_tokens(resident, cut)
                await self._save(resident, tokens, (prompt.mark(cut),), keep)

    async def _without_its_opening(self, prompt: Prompt) -> Any:
        """Less the end that later prompts leave out, unless that means going far back.

        The worker may keep a copy of what is saved, and prefer it to the conversation's later
        states. It drops only a copy that a later state holds whole.
        """
        if not self._is_dense:
            opening = await self._slots.tokens_of(prompt.text[prompt.stable :])
            if len(opening) >= AFTER_THE_LAST_CHECKPOINT:
                return prompt.whole
        return prompt.for_worker(prompt.stable, "")

    async def _exact_tokens(self, resident: Resident, cut: int) -> list[int]:
        """Less the last, which may depend on what follows it, or be where a checkpoint is."""
        return (await self._slots.tokens_of(resident.prompt.for_worker(cut, "")))[:-1]

    async def _save(
        self, resident: Resident, content: Any, resumes: tuple[Mark, ...], keep: list[int]
    ) -> None:
        slot, tokens = await self._slots.bring_to_slot(content)
        began = time.monotonic()
        with self.store.partial(self.key) as file, self.store.timed(resident.size):
            if await self._slots.save(slot, file) != tokens:
                raise StateGone("another request took its slot")
            seconds = resident.seconds * resumes[-1].length / resident.prompt.stable
            state = Saved("", resumes, 0, seconds, tokens)
            outdated = policy.outdated(resident.prompt, self.saved, keep)
            await self.store.add(file, state, began, resident.used, replaces=outdated)
        logger.debug("saved %d tokens in %.3f s", tokens, time.monotonic() - began)
