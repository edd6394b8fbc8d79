"""One worker's prompt cache, from its load to its stop. It carries out what `policy` decides."""

import asyncio
import logging
import math
import time
from bisect import insort
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import replace

from backends.errors import BackendError, WorkerLost, WorkerRefused
from backends.work import Work, WorkerRun
from backends.workers.prompts import policy
from backends.workers.prompts.ahead import read_ahead
from backends.workers.prompts.policy import Moves, Wait
from backends.workers.prompts.prompt import SlotPrompt
from backends.workers.prompts.store import StateStore, only_a_miss
from backends.workers.prompts.table import UNKNOWN_OWNER, Slot, State
from backends.workers.prompts.turn import Model, SlotTurn

logger = logging.getLogger(__name__)
REMEMBERED = 64
"""How many conversations are remembered for a worker that picks its own slots."""
SMALL_SHARE = 0.1
"""A wait or a copy may cost this share of the processing time that it might save."""
LEAST_PATIENCE_SECONDS = 0.1
"""This is long enough for a turn whose client has left to give up its slot."""
IDLE_SECONDS = 0.25
"""The pause before reading ahead. A client that answers at once needs no reading ahead."""
Upkeep = Callable[[], Awaitable[None]]


class PromptCache:
    """Owns the table of slots. With no `store`, no state is saved."""

    def __init__(
        self,
        model: Model,
        slots: int,
        shared_tokens: int,
        store: StateStore | None,
        *,
        is_ours: bool,
    ) -> None:
        """A worker that is not ours alone picks its own slots, unless keys must be kept apart."""
        self.model = model
        self.store = store
        self.is_ours = is_ours
        self.run = WorkerRun()
        self._shared_tokens = shared_tokens
        self._slots = [Slot(number, None if is_ours else UNKNOWN_OWNER) for number in range(slots)]
        self._unnamed = [] if is_ours else [Slot(None) for _ in range(max(slots, REMEMBERED))]
        self._turns = 0
        self._turn_seconds = 0.0
        """A running mean of the time for which a turn holds its slot."""
        self._change = asyncio.Event()
        self._primings: dict[Slot, asyncio.Timeout] = {}
        self._making_room = asyncio.Lock()
        self._upkeep: dict[Upkeep, asyncio.Task[None]] = {}

    @asynccontextmanager
    async def turn(self, prompt: SlotPrompt, work: Work) -> AsyncIterator[SlotTurn]:
        """Hold a slot that is ready for a prompt. The block then sends the prompt whole."""
        self._turns += 1
        try:
            moves = await self._choose(prompt)
            began = time.monotonic()
            turn = SlotTurn(moves.slot, prompt, self.model, work)
            turn.on_growth = lambda: self._in_background(self._make_room)
            with self._holding(moves.slot):
                try:
                    await self._prepare(turn, moves)
                    moves.slot.activity = "answering"
                    self._changed()
                    yield turn
                finally:
                    turn.end()
                    moves.slot.used = time.monotonic()
                    self._turn_seconds += (moves.slot.used - began - self._turn_seconds) / 2
        finally:
            self._turns -= 1
            if not self._turns and any(slot.next_prompt for slot in self._slots):
                self._in_background(self._read_ahead)

    def disown(self) -> None:
        """A request that named no slot has run, so any idle slot may hold its tokens."""
        for slot in self._slots:
            if slot.activity == "idle":
                slot.owner, slot.state = UNKNOWN_OWNER, None

    async def save_all(self) -> None:
        """Before the worker stops, save its states for as long as the store allows."""
        await self._end_upkeep()
        if not self.store or not (disk := self.store.disk).max_bytes:
            return
        newest_first = sorted(self._slots, key=lambda slot: -slot.used)
        try:
            async with asyncio.timeout(disk.save_seconds), disk.flushing[self.store.key]:
                await self.store.flush(list(filter(policy.is_worth_saving, newest_first)))
        except (TimeoutError, WorkerLost, OSError) as error:
            cause = str(error) or f"--slot-save-seconds is {disk.save_seconds:g}"
            logger.warning("some conversations were not saved: %s", cause)

    async def close(self) -> None:
        await self._end_upkeep()
        if self.store:
            self.store.close()

    async def _choose(self, prompt: SlotPrompt) -> Moves:
        if self.store:
            async with self.store.disk.flushing[self.store.key]:
                pass
        slots = self._slots
        if self._unnamed and not prompt.is_private and prompt.slot is None:
            slots = self._unnamed
        patience = math.inf
        while True:
            choice = policy.choose(
                prompt,
                slots,
                self.store.best_for(prompt) if self.store else None,
                can_save=self.store is not None,
                needs_checkpoints=self.model.needs_checkpoints,
                may_wait=time.monotonic() < patience,
            )
            if isinstance(choice, Moves):
                return choice
            if choice.characters:
                seconds = SMALL_SHARE * self.model.seconds_for(choice.characters)
                patience = min(patience, time.monotonic() + max(seconds, LEAST_PATIENCE_SECONDS))
            self._ask_for_copy(choice)
            limit = patience - time.monotonic() if choice.characters else None
            with suppress(TimeoutError):
                async with asyncio.timeout(limit):
                    await self._change.wait()

    def _ask_for_copy(self, wait: Wait) -> None:
        """A model that needs a checkpoint there must not get past the place that is wanted."""
        if not (slot := wait.slot) or not slot.state or not wait.cut:
            return
        slot.wanted.add(wait.cut)
        is_ahead = wait.cut > slot.state.end.length and wait.cut not in slot.cuts
        if self.model.needs_checkpoints and is_ahead:
            insort(slot.cuts, wait.cut)
            if slot.cuts[0] == wait.cut and (priming := self._primings.pop(slot, None)):
                priming.reschedule(0)

    async def _prepare(self, turn: SlotTurn, moves: Moves) -> None:
        slot, store, earlier = moves.slot, self.store, moves.slot.state
        source = moves.restore or earlier
        is_new = not (source and source.is_continued_by(turn.prompt))
        turn.begin(source)
        slot.activity, slot.next_prompt = "priming", None
        slot.cuts = self._cuts(turn, is_new)
        if store and earlier and moves.save:
            with self._copying(slot, earlier):
                await store.save(slot.number, earlier)
        if slot.cuts:
            await self._measure(turn)
        await self._make_room()
        if store and moves.restore:
            slot.owner = UNKNOWN_OWNER
            if await store.restore(slot.number, moves.restore):
                slot.owner = turn.prompt.owner
            else:
                turn.restore_failed = True
                turn.begin(None)
                slot.cuts = self._cuts(turn, is_new)
        with suppress(WorkerRefused):  # The turn itself reports what is wrong with a prompt.
            await self._prime(turn)
        slot.cuts = []

    def _cuts(self, turn: SlotTurn, is_new: bool) -> list[int]:
        # Priming would cut back a state that the worker has and we do not know of.
        if self._unnamed and is_new and not turn.prompt.is_first_turn:
            return []
        may_share = is_new and self.store is not None and len(self._slots) > 1
        return policy.cuts_for(
            turn.state, may_share=may_share, needs_checkpoints=self.model.needs_checkpoints
        )

    async def _measure(self, turn: SlotTurn) -> None:
        """The worker refuses a prompt that is too long, but would spend minutes on its parts."""
        prompt = turn.prompt
        assert prompt.for_worker
        with suppress(WorkerRefused):
            whole = prompt.for_worker(len(prompt.text), "")
            turn.work.total = len(await self.model.slots.tokens_of(whole))
            turn.work.progress.total = turn.work.total
            if turn.work.total >= self.model.context_size:
                turn.slot.cuts = []
                turn.slot.state = replace(turn.state, tokens=0)

    async def _prime(self, turn: SlotTurn) -> None:
        slot = turn.slot
        while slot.cuts:
            cut = slot.cuts[0]
            try:
                async with asyncio.timeout(None) as self._primings[slot]:
                    tokens = await turn.prime(cut)
            except TimeoutError:  # Another turn wants a copy from an earlier place.
                continue
            finally:
                self._primings.pop(slot, None)
            slot.cuts = [later for later in slot.cuts if later > cut]
            await self._share(turn, cut, tokens)

    async def _share(self, turn: SlotTurn, cut: int, tokens: int) -> None:
        """Copy the state for those who wait for it. A system prompt is copied for any who come."""
        slot, store = turn.slot, self.store
        state = replace(turn.state, tokens=tokens)
        is_wanted = any(place <= cut for place in slot.wanted)
        slot.wanted = {place for place in slot.wanted if place > cut}
        if not store or len(self._slots) == 1:
            return
        is_cheap = store.seconds_to_copy(state) < SMALL_SHARE * state.seconds
        if is_wanted or (is_cheap and store.has_memory and (cut,) == turn.prompt.boundaries[:1]):
            with self._copying(slot, state):
                await store.save(slot.number, state, is_shared=True)

    async def _make_room(self) -> None:
        if not self.store or not self._in_the_way():
            return
        async with self._making_room:
            while slot := self._in_the_way():
                with self._holding(slot):
                    if slot.state and policy.is_worth_saving(slot):
                        await self.store.save(slot.number, slot.state)
                    slot.state = slot.next_prompt = None
                    with only_a_miss("erase"):
                        await self.model.slots.act(slot.number, "erase")

    def _in_the_way(self) -> Slot | None:
        def is_cheap_to_move(state: State) -> bool:
            if not self.store or not self.store.has_memory:
                return False
            return 2 * self.store.seconds_to_copy(state) < SMALL_SHARE * self._turn_seconds

        return policy.in_the_way(self._slots, self._shared_tokens, is_cheap_to_move)

    async def _read_ahead(self) -> None:
        await asyncio.sleep(IDLE_SECONDS)
        while not self._turns and (slots := [slot for slot in self._slots if slot.next_prompt]):
            slot = max(slots, key=lambda slot: slot.used)
            next_prompt = slot.next_prompt
            assert next_prompt
            next_prompt.prompt = next_prompt.prompt or await next_prompt.make()
            if not self._turns and slot.next_prompt is next_prompt and slot.activity == "idle":
                with self._holding(slot):
                    await read_ahead(slot, self.model, self.store)
            elif slot.activity != "idle":
                await self._change.wait()

    @contextmanager
    def _holding(self, slot: Slot) -> Iterator[None]:
        slot.activity = "moving"
        try:
            yield
        finally:
            slot.activity, slot.cuts, slot.wanted = "idle", [], set()
            self._changed()

    @contextmanager
    def _copying(self, slot: Slot, state: State) -> Iterator[None]:
        slot.being_saved = state
        try:
            yield
        finally:
            slot.being_saved = None
            self._changed()

    def _changed(self) -> None:
        self._change.set()
        self._change.clear()

    def _in_background(self, work: Upkeep) -> None:
        """Run at most one task of each kind. The worker's supervisor deals with a lost worker."""

        async def run() -> None:
            with suppress(BackendError):
                await work()

        if work not in self._upkeep or self._upkeep[work].done():
            self._upkeep[work] = asyncio.create_task(run())

    async def _end_upkeep(self) -> None:
        for task in self._upkeep.values():
            task.cancel()
        await asyncio.gather(*self._upkeep.values(), return_exceptions=True)
