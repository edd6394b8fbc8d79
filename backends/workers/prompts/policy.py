"""Which slot a turn gets, and what is done first. The table goes in, and moves come out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from backends.workers.prompts.prompt import Mark, SlotPrompt
from backends.workers.prompts.table import Saved, Slot, State

WORTH_A_FILE = 256
"""Fewer characters than this are processed faster than a file is opened."""
WORTH_A_ROUND_TRIP = 1024
RECENT_CHECKPOINTS = 14
"""A worker keeps 32 checkpoints, and makes about two for each that we know of."""
MICRO_BATCH = 2048
"""Of older checkpoints a worker keeps only the first, this many characters before the first cut."""
REPLY_SHARE = 1 / 8
"""The share of a shared context that is kept free ahead of each reply."""
MANY_TOKENS = 512
SIDE_REQUEST_SHARE = 1 / 4
"""A side request, such as one for a title, has at most this share of a conversation's tokens."""


@dataclass(frozen=True)
class Moves:
    """Take this slot, save what it holds if `save` says so, and then restore a state into it."""

    slot: Slot
    save: bool
    restore: Saved | None


@dataclass(frozen=True)
class Wait:
    """Decide again when the table changes, since a busy slot has what the turn needs."""

    slot: Slot | None = None
    cut: int = 0
    """The slot is priming, and is to be copied once it has got this far."""
    characters: int = 0
    """The slot may stay busy for long, so the wait must be short against processing these."""


def choose(
    prompt: SlotPrompt,
    slots: Sequence[Slot],
    saved: Saved | None,
    *,
    can_save: bool,
    needs_checkpoints: bool,
    may_wait: bool,
) -> Moves | Wait:
    """`saved` is the best saved state that is worth restoring for this prompt."""
    if prompt.slot is not None:
        slots = [slots[prompt.slot % len(slots)]]
    idle = [slot for slot in slots if slot.activity == "idle"]
    if not idle:
        return Wait()
    if not prompt.may_reuse:
        return _taking(_least_wanted(idle), prompt, None)
    own = _best([slot for slot in idle if _is_continued(slot, prompt)], prompt)
    best = _best(idle, prompt)
    source = best if _reach(best, prompt) >= _reach(own, prompt) + WORTH_A_FILE else own
    if saved and saved.reach(prompt) < _reach(source, prompt) + WORTH_A_FILE:
        saved = None
    have = saved.reach(prompt) if saved else _reach(source, prompt)
    for slot in slots:
        wait = _worth_waiting(slot, prompt, have, can_save, needs_checkpoints)
        if wait and (may_wait or not wait.characters):
            return wait
    if saved or not source:
        return _taking(own or _least_wanted(idle), prompt, saved)
    spare = _least_wanted(idle)
    if not can_save and _loss(source, prompt) - _loss(spare, prompt) > have:
        source = spare
    return _taking(source, prompt, None)


def _taking(slot: Slot, prompt: SlotPrompt, restore: Saved | None) -> Moves:
    return Moves(slot, _loss(slot, prompt) >= WORTH_A_FILE, restore)


def _is_continued(slot: Slot, prompt: SlotPrompt) -> bool:
    return slot.state is not None and slot.state.is_continued_by(prompt)


def _reach(slot: Slot | None, prompt: SlotPrompt) -> int:
    return slot.state.reach(prompt) if slot and slot.state else 0


def _best(slots: Sequence[Slot], prompt: SlotPrompt) -> Slot | None:
    return max(slots, key=lambda slot: (_reach(slot, prompt), slot.used), default=None)


def _loss(slot: Slot, prompt: SlotPrompt) -> int:
    """How many characters of another conversation would be overwritten."""
    if not slot.state or slot.state.is_continued_by(prompt):
        return 0
    return slot.state.end.length - prompt.shared_with(slot.state.prompt)


def _least_wanted(idle: Sequence[Slot]) -> Slot:
    return min(idle, key=lambda slot: (is_worth_saving(slot), slot.used))


def is_worth_saving(slot: Slot) -> bool:
    return slot.state is not None and slot.state.end.length >= WORTH_A_FILE


def _worth_waiting(
    slot: Slot, prompt: SlotPrompt, have: int, can_save: bool, needs_checkpoints: bool
) -> Wait | None:
    if slot.activity == "idle" or not slot.state:
        return None
    soon_free = slot.state if slot.activity == "moving" else slot.being_saved
    if soon_free and soon_free.reach(prompt) - have >= WORTH_A_FILE:
        return Wait(slot)
    shared, done = prompt.shared_with(slot.state.prompt), slot.state.end.length
    if slot.cuts and can_save and shared:
        # A pause that is planned anyway is better than a new one just after it.
        near = [cut for cut in slot.cuts if 0 <= shared - cut < WORTH_A_ROUND_TRIP]
        cut = near[-1] if near else min(shared, slot.cuts[-1])
        pause = next(place for place in slot.cuts if place >= cut)
        if needs_checkpoints and not near:
            cut, pause = (cut, cut) if cut > done else (prompt.reach(slot.state.resumes), pause)
        # What the slot processes beyond the cut is of no use to this turn, and only holds it up.
        if cut - have >= max(WORTH_A_ROUND_TRIP, pause - max(cut, done)):
            return Wait(slot, cut)
    # The slot's turn may be about to end, or its client may have given up and be trying again.
    gain = (shared if _is_continued(slot, prompt) else slot.state.reach(prompt)) - have
    return Wait(slot, characters=gain) if gain >= WORTH_A_ROUND_TRIP else None


def cuts_for(state: State, *, may_share: bool, needs_checkpoints: bool) -> list[int]:
    """Where to pause in a prompt, which makes a checkpoint and lets others copy the state."""
    prompt = state.prompt
    if not (prompt.for_worker and prompt.may_reuse and (may_share or needs_checkpoints)):
        return []
    cuts, last = [], state.resumes[-1].length if state.resumes else 0
    for place in (*prompt.boundaries, *([prompt.asked] if may_share else [])):
        if place - last >= WORTH_A_ROUND_TRIP and state.end.length < place < len(prompt.text):
            cuts.append(last := place)
    return cuts


def with_checkpoint(prompt: SlotPrompt, resumes: Sequence[Mark], length: int) -> tuple[Mark, ...]:
    """The checkpoints that are left once the worker has made another."""
    checkpoints = sorted({*resumes, prompt.mark(length)})
    recent = checkpoints[-RECENT_CHECKPOINTS:]
    first = prompt.boundaries[0] - MICRO_BATCH if prompt.boundaries else 0
    if recent != checkpoints and 0 < first < recent[0].length:
        return (prompt.mark(first), *recent)
    return tuple(recent)


def in_the_way(
    slots: Sequence[Slot], capacity: int, is_cheap_to_move: Callable[[State], bool]
) -> Slot | None:
    """The idle slot to empty next, where all slots share a context of `capacity` tokens.

    A worker that lacks room would empty one by itself, but without saving it. Even with room, idle
    tokens slow the others down, so they leave if that is cheap and more than a side request runs.
    """
    held = [(slot, slot.state) for slot in slots if slot.state and capacity]
    running = [state.tokens for slot, state in held if slot.activity in ("priming", "answering")]
    needed = sum(state.tokens for _, state in held) + len(running) * capacity * REPLY_SHARE

    def is_a_drag(state: State) -> bool:
        is_large = MANY_TOKENS <= state.tokens <= sum(running) / SIDE_REQUEST_SHARE
        return is_large and is_cheap_to_move(state)

    idle = ((slot, state) for slot, state in held if slot.activity == "idle")
    leaving = [slot for slot, state in idle if needed > capacity or is_a_drag(state)]
    return min(leaving, key=lambda slot: slot.used, default=None)
