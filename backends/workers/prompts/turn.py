"""One turn's hold on a slot. It keeps the slot's entry in step with what the worker reports."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

from backends.errors import WorkerRefused
from backends.progress import SHOWS_THE_SPEED
from backends.work import Work
from backends.workers.connection import Json
from backends.workers.prompts import policy
from backends.workers.prompts.prompt import SlotPrompt
from backends.workers.prompts.slots import Slots
from backends.workers.prompts.table import UNKNOWN_OWNER, NextPrompt, Saved, Slot, State


@dataclass
class Model:
    """What the cache knows of a worker's model. The rates follow the worker's reports."""

    slots: Slots
    context_size: int
    needs_checkpoints: bool
    """Its memory cannot be cut back to any token."""
    aborts_on_a_held_prompt: bool
    can_prime: bool
    seconds_per_token: float = 0.001
    is_speed_measured: bool = False
    tokens_per_character: float = 0.4

    def seconds_for(self, characters: int) -> float:
        return characters * self.tokens_per_character * self.seconds_per_token


class SlotTurn:
    """Owns its slot's entry in the table, from `begin` to `end`."""

    def __init__(self, slot: Slot, prompt: SlotPrompt, model: Model, work: Work) -> None:
        self.slot, self.prompt, self.work = slot, prompt, work
        self.restore_failed = False
        self.on_growth: Callable[[], None] = lambda: None
        self._model = model
        self._before = slot.state
        self._maybe_held = prompt.shared_with(slot.state.prompt) if slot.state else 0
        """The worker may hold a state that ends anywhere up to here."""
        self._has_heard = self._is_replying = False

    @property
    def state(self) -> State:
        assert self.slot.state
        return self.slot.state

    @property
    def fields(self) -> Json:
        """The fields for every request of this turn. Another owner's tokens must not be reused."""
        if self.slot.number is None:
            return {}
        is_ours = self.slot.owner == self.prompt.owner
        return {"id_slot": self.slot.number} | ({} if is_ours else {"cache_prompt": False})

    def begin(self, source: State | Saved | None) -> None:
        """The prompt is to go on from `source`, which the slot holds or is about to be given."""
        slot, prompt = self.slot, self.prompt
        reach = source.reach(prompt) if source and prompt.may_reuse else 0
        resumes = source.resumes if source and reach else ()
        kept = tuple(mark for mark in resumes if mark.length <= reach and prompt.has(mark))
        tokens = int(len(prompt.text) * self._model.tokens_per_character)
        replaces = None
        if source and source.is_continued_by(prompt):
            replaces = source if isinstance(source, Saved) else source.replaces
        if isinstance(source, Saved):
            self._before, tokens = None, max(tokens, source.tokens)
        slot.state = State(prompt, kept, prompt.mark(reach), tokens, replaces=replaces)
        slot.owner = prompt.owner if slot.owner in (None, prompt.owner) else UNKNOWN_OWNER

    async def prime(self, length: int) -> int:
        """Process the prompt up to here, which makes a checkpoint. Returns the tokens held."""
        prompt, slots, spare = self.prompt, self._model.slots, ""
        assert prompt.for_worker
        if self._model.aborts_on_a_held_prompt and length <= self._maybe_held:
            spare = slots.letter_other_than(prompt.text[length : length + 1])
        self._maybe_held = max(self._maybe_held, length)
        self.work.begin_request()
        content = prompt.for_worker(length, spare)
        tokens = await slots.prime(
            content, self.fields, lambda report: self.note_report(report, length)
        )
        self._advance(length, checkpoint=length)
        return tokens

    async def before_request(self, body: Json) -> None:
        """Call it before each request that is to generate text."""
        may_be_held = self._is_replying or self._maybe_held >= self.prompt.stable
        if self._model.aborts_on_a_held_prompt and may_be_held:
            self.work.begin_request()
            with suppress(WorkerRefused):  # The request itself will report the fault.
                await self._model.slots.step_back(body, self.fields, self.work.add)
        self.work.begin_request()

    def note_report(self, report: Json, length: int | None = None) -> None:
        """Take a report on the prompt's first `length` characters, or on all of it."""
        if self._model.is_speed_measured and not self.work.progress.seconds_per_token:
            self.work.progress.seconds_per_token = self._model.seconds_per_token
        self.work.add(report)
        if self._is_replying:
            return
        model, length = self._model, length or len(self.prompt.text)
        total, new = max(report["total"], 1), report["processed"] - report["cache"]
        if length >= policy.WORTH_A_ROUND_TRIP:
            model.tokens_per_character = total / length
        if new >= SHOWS_THE_SPEED and report["time_ms"]:
            model.seconds_per_token = report["time_ms"] / 1000 / new
            model.is_speed_measured = True
        if not report["cache"]:  # Whatever we took the slot to hold is gone.
            self.slot.state = replace(self.state, resumes=())
        self._advance(length * report["processed"] // total)

    def count(self, tokens: int) -> None:
        """The worker is replying, and the slot holds so many tokens."""
        if not self._is_replying:
            self._is_replying = True
            self._advance(len(self.prompt.text), checkpoint=self.prompt.stable)
        if abs(tokens - self.state.tokens) >= self._model.context_size * policy.REPLY_SHARE / 4:
            self.slot.state = replace(self.state, tokens=tokens)
            self.on_growth()

    def replied(self, text: str, tokens: int) -> None:
        whole = replace(self.prompt, text=self.prompt.text + text)
        self.slot.state = replace(self.state, prompt=whole, tokens=tokens)
        self._advance(len(whole.text), checkpoint=whole.stable)

    def expect(self, next_prompt: NextPrompt) -> None:
        """Reading ahead needs a slot that we can name, and a text that is worth keeping."""
        can_read = self._model.can_prime and self.slot.number is not None
        if can_read and self.prompt.may_reuse and policy.is_worth_saving(self.slot):
            self.slot.next_prompt = next_prompt

    def end(self) -> None:
        if not self._has_heard:  # The worker refused the prompt, or never got it.
            self.slot.state = None if self.slot.owner == UNKNOWN_OWNER else self._before
        elif not self._is_replying:
            tokens = int(self.state.end.length * self._model.tokens_per_character)
            self.slot.state = replace(self.state, tokens=tokens)

    def _advance(self, length: int, checkpoint: int = 0) -> None:
        """The worker has processed this much of the text."""
        prompt, resumes = self.state.prompt, self.state.resumes
        if not self._model.needs_checkpoints:
            marks = (mark for mark in prompt.regular_marks if mark.length <= length)
            resumes = (*marks, prompt.mark(checkpoint)) if checkpoint else tuple(marks)
        elif checkpoint:
            resumes = policy.with_checkpoint(prompt, resumes, checkpoint)
        self.slot.state = replace(
            self.state,
            resumes=tuple(sorted(resumes)),
            end=prompt.mark(length),
            seconds=self._model.seconds_for(length),
        )
        self._has_heard, self.slot.owner = True, prompt.owner
