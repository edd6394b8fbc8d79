"""One worker's prompt cache, from its load to its stop."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from backends.errors import BackendError, WorkerLost, WorkerRefused
from backends.workers.connection import Json
from backends.workers.prompts import policy, shape
from backends.workers.prompts.ends import ExactEnds
from backends.workers.prompts.parking import Parking
from backends.workers.prompts.policy import Limits, Moves, Resident
from backends.workers.prompts.prompt import Mark, Prompt
from backends.workers.prompts.slots import Slots
from backends.workers.prompts.store import USUAL_DISK_SPEED

logger = logging.getLogger(__name__)
MAX_CHECKPOINTS = 32
USUAL_SECONDS_PER_TOKEN = 0.001
SHOWS_THE_SPEED = 64
"""Tokens. The time for fewer is mostly that of reading the weights once."""


@dataclass
class CachedTurn:
    """What the cache did for a turn, and what the turn tells it in return."""

    primed_tokens: int = 0
    primed_ms: float = 0
    ready: tuple[int, int] | None = None
    """The characters and the tokens that have been restored or primed."""
    tokens: int = 0
    """The prompt's, once the worker has processed it."""
    timings: Json = field(default_factory=dict)
    restore_failed: bool = False


class PromptCache:
    """Owns the list of conversations that the worker holds. With no `parking`, none is saved."""

    def __init__(
        self,
        slots: Slots,
        parking: Parking | None,
        metadata: Mapping[str, Any],
        options: Mapping[str, str],
        context_size: int,
        slot_count: int,
        is_attached: bool,
    ) -> None:
        self._slots = slots
        self._parking = parking
        self._metadata = metadata
        self._options = options
        self._context_size = context_size
        self.was_refused = False
        """The worker would not save with its projector loaded."""
        self.exact_ends: ExactEnds | None = None
        """Only where the worker needs it."""
        self.needs_checkpoints = shape.needs_checkpoints(metadata, options)
        self._room = shape.room_for_states(options)
        self._slot_count = slot_count
        self._is_attached = is_attached
        self._residents: list[Resident] = []
        self._in_slot: Resident | None = None
        self._seconds_per_token = USUAL_SECONDS_PER_TOKEN
        # Several requests make up one move, and a turn that began between them would undo it.
        self._moving = asyncio.Lock()

    @property
    def saves(self) -> bool:
        return self._parking is not None

    @property
    def state_key(self) -> str:
        return self._parking.key if self._parking else ""

    @asynccontextmanager
    async def turn(self, prompt: Prompt) -> AsyncIterator[CachedTurn]:
        """Make the worker ready for a prompt, which the block then sends whole, holding a slot."""
        turn = CachedTurn()
        if prompt.stable < policy.WORTH_A_FILE:
            self._in_slot = None
            yield turn
            return
        moves = await self._make_room_and_restore(prompt, turn)
        try:
            await self._prime(prompt, moves.prime, turn)
            yield turn
        finally:
            if turn.tokens:
                self._note_speed(turn.timings)
                self._add_resident(prompt, moves.resumes, turn.tokens)
            elif turn.ready:
                # Or a client that gave up and tries again would undo what has been processed.
                length, tokens = turn.ready
                resumes = tuple(mark for mark in moves.resumes if mark.length <= length)
                self._add_resident(prompt.beginning(length), resumes, tokens)
            elif moves.continues:
                self._residents.append(moves.continues)

    async def park_all(self) -> None:
        """Before the worker stops: newest first, for as long as the store allows."""
        if not self._parking:
            return
        store = self._parking.store
        try:
            async with asyncio.timeout(store.save_seconds):
                async with store.parking[self._parking.key], self._moving:
                    await self._park(self._residents[::-1], every_cut=True)
        except (TimeoutError, WorkerLost) as error:
            cause = str(error) or f"--slot-save-seconds is {store.save_seconds:g}"
            logger.warning("%d conversations were not saved: %s", len(self._residents), cause)
            self._residents.clear()

    async def _make_room_and_restore(self, prompt: Prompt, turn: CachedTurn) -> Moves:
        parking = self._parking
        if parking:
            async with parking.store.parking[parking.key]:
                pass
        async with self._moving:
            saved = parking.saved if parking else []
            usable = [state for state in saved if state.tokens < self._context_size]
            moves = policy.before_turn(prompt, self._residents, self._in_slot, usable, self._limits)
            if parking and moves.restore and not await self._restored(parking, moves):
                turn.restore_failed = True
                moves = policy.before_turn(prompt, self._residents, None, [], self._limits)
            if moves.restore:
                turn.ready = (prompt.reach(moves.restore.resumes), moves.restore.tokens)
            else:
                await self._park_in_time(moves.park)
                if moves.clear or moves.bring:
                    with _only_a_miss("clear"):
                        await self._slots.clear()
                if moves.bring and not await self._brought(moves.bring):
                    moves = policy.before_turn(prompt, [], None, [], self._limits)
            if moves.continues in self._residents:
                self._residents.remove(moves.continues)
            self._in_slot = None
        return moves

    async def _restored(self, parking: Parking, moves: Moves) -> bool:
        assert moves.restore
        await self._park_in_time(moves.park)
        with _only_a_miss("restore"):
            # Restoring is only worth as long as computing would take.
            async with asyncio.timeout(max(moves.restore.seconds, parking.store.save_seconds)):
                await parking.restore(moves.restore)
            return True
        return False

    async def _brought(self, resident: Resident) -> bool:
        with _only_a_miss("reach"):
            await self._slots.bring_to_slot(resident.prompt.whole)
            return True
        self._residents = [each for each in self._residents if each is not resident]
        return False

    async def _park_in_time(self, residents: list[Resident]) -> None:
        if residents and self._parking:
            with suppress(TimeoutError):
                async with asyncio.timeout(self._parking.store.save_seconds):
                    await self._park(residents, every_cut=False)
        self._residents = [each for each in self._residents if each not in residents]

    async def _park(self, residents: list[Resident], every_cut: bool) -> None:
        assert self._parking
        store = self._parking.store
        room = store.max_bytes
        for resident in residents:
            if store.would_take_too_long(resident.size):
                message = "a conversation of %d MiB takes longer to save than --slot-save-seconds"
                logger.warning(message, resident.size >> 20)
            elif resident.size <= room and policy.is_worth_saving(resident, self._limits):
                room -= resident.size
                with _only_a_miss("save"):
                    in_slot = resident is self._in_slot or not self._room
                    await self._parking.park(resident, in_slot, every_cut)
                self._in_slot = None
            self._residents.remove(resident)

    async def _prime(self, prompt: Prompt, cuts: list[int], turn: CachedTurn) -> None:
        # The turn itself reports what is wrong with a prompt.
        with suppress(WorkerRefused):
            if cuts and await self._is_too_long(prompt):
                return
            for cut in cuts:
                timings = await self._slots.prime(prompt, cut)
                turn.primed_tokens += timings["prompt_n"]
                turn.primed_ms += timings["prompt_ms"]
                turn.ready = (cut, timings["prompt_n"] + timings.get("cache_n", 0))

    async def _is_too_long(self, prompt: Prompt) -> bool:
        """The worker refuses such a prompt at once, but would spend minutes on its beginning."""
        if len(prompt.text) < self._context_size:
            return False
        tokens = await self._slots.tokens_of(prompt.whole)
        return len(tokens) >= self._context_size

    def _note_speed(self, timings: Json) -> None:
        processed = timings.get("prompt_n", 0)
        if processed >= SHOWS_THE_SPEED:
            self._seconds_per_token = timings["prompt_ms"] / 1000 / processed

    def _add_resident(self, prompt: Prompt, resumes: tuple[Mark, ...], tokens: int) -> None:
        # The worker makes about two for each that we know of.
        checkpoints = min(2 * len(resumes), MAX_CHECKPOINTS) if self.needs_checkpoints else 0
        size = shape.state_size(self._metadata, self._options, tokens, checkpoints)
        seconds = tokens * self._seconds_per_token
        resumes = resumes or (prompt.mark(prompt.stable),)
        self._in_slot = Resident(prompt, resumes, size, seconds, time.time())
        self._residents.append(self._in_slot)

    @property
    def _limits(self) -> Limits:
        speed = self._parking.store.disk_speed if self._parking else USUAL_DISK_SPEED
        whole_files = bool(self._parking and self._parking.whole_files)
        return Limits(
            self.needs_checkpoints,
            self._room,
            speed,
            self._slot_count,
            self._is_attached,
            whole_files,
        )


@contextmanager
def _only_a_miss(what: str) -> Iterator[None]:
    """A lost worker is the turn's to deal with."""
    try:
        yield
    except WorkerLost:
        raise
    except (BackendError, OSError, LookupError) as error:
        logger.info("could not %s a prompt cache: %s", what, str(error) or "it took too long")
