"""Finds the earlier turn whose work a turn did again, and names the cause. It does no I/O."""

import time
from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

from gateway.observe.misses.causes import CacheMiss, Cause
from gateway.observe.misses.footprint import Footprint, Piece
from gateway.observe.misses.visit import Visit
from gateway.observe.trace import Output

REMEMBERED = 256
"""How many conversations are remembered, over all workers and keys."""
FEWEST_LOST = 48
"""Fewer lost tokens are no miss, since a turn's opening and a checkpoint cost some."""


class Likeness(NamedTuple):
    """How a request compares with an earlier one. Sizes are in characters."""

    change: Cause | None
    """None if the request repeats the earlier one, or only leaves off its end."""
    place: int
    """The index of the first message that differs."""
    shared: int
    is_same_conversation: bool


class Misses:
    """Owns the last turn of each recent conversation."""

    def __init__(self) -> None:
        self._visits: deque[tuple[str, Visit]] = deque(maxlen=REMEMBERED)

    def judge(self, visit: Visit, output: Output, key: str) -> tuple[CacheMiss, str] | None:
        """The miss of a turn that has ended, and the id of the request whose work it did again.

        A turn is compared only with those of its own key.
        """
        usage, found = output.last_prompt_usage, None
        if not usage.prompt:
            return None
        visit.tokens = usage.prompt
        visit.ended = time.monotonic()
        if visit.footprint.messages:
            visit.ending = visit.footprint.messages[-1].checksum
        own = [
            v for whose, v in reversed(self._visits) if whose == key and v.worker == visit.worker
        ]
        earlier = _continued(visit, own)
        if earlier:
            self._visits.remove((key, earlier))
        # A turn that was still running had left no state that this one could use.
        before = [other for other in own if other.ended < visit.began]
        if earlier:
            # A later turn of the conversation may have had another system prompt or other tools.
            count = len(earlier.footprint.messages)
            later = (other for other in before if len(other.footprint.messages) > count)
            before = [other for other in later if _was_answered_in(other, visit)] or [earlier]
        if before and _cache_is_known(output) and usage.prompt - usage.cached >= FEWEST_LOST:
            earlier = max(before, key=lambda other: _closeness(other, visit))
            if miss := _miss(earlier, visit, usage.cached):
                found = miss, earlier.request_id
        visit.begins_with = None
        self._visits.append((key, visit))
        return found


def _cache_is_known(output: Output) -> bool:
    has_timings = bool(output.finishes) and "cache_n" in output.finishes[0].timings
    return has_timings or output.prompt.cached is not None


def _was_answered_in(other: Visit, visit: Visit) -> bool:
    """Whether the visit's history has all the messages of the other one, and goes on from them."""
    count = len(other.footprint.messages)
    is_longer = len(visit.footprint.messages) > count
    return is_longer and _first_difference(other.footprint, visit.footprint) == count


def _continued(visit: Visit, others: Iterable[Visit]) -> Visit | None:
    """The longest earlier turn whose messages this turn repeats in full."""
    now = visit.footprint
    endings = {0, *(said.checksum for said in now.messages)}
    repeated = (
        other
        for other in others
        if other.ending in endings  # This cheap test spares most visits the comparison.
        and _heads(other.footprint) == _heads(now)
        and _first_difference(other.footprint, now) == len(other.footprint.messages)
    )
    return max(repeated, key=lambda other: len(other.footprint.messages), default=None)


def _heads(footprint: Footprint) -> tuple[int, int]:
    return footprint.system.checksum, footprint.tools.checksum


def _first_difference(before: Footprint, now: Footprint) -> int:
    for index, (old, new) in enumerate(zip(before.messages, now.messages, strict=False)):
        if old.checksum != new.checksum:
            return index
    return min(len(before.messages), len(now.messages))


def _closeness(earlier: Visit, visit: Visit) -> tuple[bool, int]:
    likeness = _compare(earlier, visit)
    return likeness.is_same_conversation, likeness.shared


def _compare(earlier: Visit, visit: Visit) -> Likeness:
    before, now = earlier.footprint, visit.footprint
    index = _first_difference(before, now)
    later = {said.checksum for said in before.messages[index:]}
    repeated = sum(said.size for said in now.messages[index:] if said.checksum in later)
    shared = _in_common(before.system, now.system) + _in_common(before.tools, now.tools)
    shared += sum(said.size for said in now.messages[:index])
    # A request that holds the earlier turn's reply in its place is the same conversation.
    following = now.messages[len(before.messages) :][:1]
    has_reply = any(said.by_model and said.checksum == earlier.reply for said in following)
    if _heads(before) != _heads(now):
        system_changed = before.system.checksum != now.system.checksum
        has_history = any(said.by_model for said in now.messages[:index])
        is_same = index > 0 and (has_reply or has_history or _is_an_edit(before, now))
        change: Cause = "system_changed" if system_changed else "tools_changed"
        return Likeness(change, index, shared + repeated, is_same)
    if index == len(before.messages):
        return Likeness(None, index, shared, is_same_conversation=True)
    # A new task or a rewind has nothing of what it replaces.
    left = sum(said.size for said in before.messages[index + 1 :])
    if has_reply or (repeated and 2 * repeated >= left):
        return Likeness("history_changed", index, shared + repeated, is_same_conversation=True)
    return Likeness(None, index, shared, is_same_conversation=False)


def _is_an_edit(before: Footprint, now: Footprint) -> bool:
    """Whether the system prompt is mostly the same."""
    return 2 * _in_common(before.system, now.system) >= now.system.size


def _in_common(before: Piece, now: Piece) -> int:
    if before.checksum == now.checksum:
        return now.size
    # An edit shifts what follows it, so about half of the blocks differ even where the text is
    # equal.
    share = 2 * len(before.blocks & now.blocks) / max(len(now.blocks), 1)
    return int(min(share, 1) * min(before.size, now.size))


def _miss(earlier: Visit, visit: Visit, cached: int) -> CacheMiss | None:
    likeness = _compare(earlier, visit)
    if likeness.is_same_conversation:
        had = min(earlier.tokens - earlier.opening_size, visit.tokens)
    elif not _is_an_edit(earlier.footprint, visit.footprint):
        return None  # Another agent, which may have the same tools.
    else:
        had = min(
            each.tokens * likeness.shared // (each.footprint.size or 1) for each in (earlier, visit)
        )
        # `had` is an estimate, so only a large shortfall counts as a miss.
        if cached >= had * (0.85 if likeness.change else 0.5):
            return None
    if (lost := had - cached) < FEWEST_LOST:
        return None
    if likeness.change == "history_changed":
        index = visit.footprint.first_index + likeness.place
        return {"tokens": lost, "cause": "history_changed", "message_index": index}
    if likeness.change:
        return {"tokens": lost, "cause": likeness.change}
    rewritten = _rewritten(earlier, visit, likeness, lost)
    return rewritten or _state_lost(earlier, visit, likeness, lost)


def _rewritten(earlier: Visit, visit: Visit, likeness: Likeness, lost: int) -> CacheMiss | None:
    """The messages are the same, and the template may have written them differently."""
    begins_with = visit.begins_with
    if begins_with and not begins_with(earlier.head):
        reason = "the template wrote another beginning, as for another thinking setting or date"
        return {"tokens": lost, "cause": "system_changed", "reason": reason}
    if not likeness.is_same_conversation or (begins_with and begins_with(earlier.stable)):
        return None
    before, now = earlier.footprint.messages, visit.footprint.messages
    for index, (old, new) in enumerate(zip(before, now, strict=False)):
        if (old.thought, old.arguments) != (new.thought, new.arguments):
            what = "its reasoning" if old.thought != new.thought else "a call's arguments"
            return {
                "tokens": lost,
                "cause": "history_changed",
                "message_index": visit.footprint.first_index + index,
                "reason": f"the client changed {what}",
            }
    # Where the prompt cannot be seen, only the messages tell.
    is_same_run = earlier.cache.run is visit.cache.run
    is_seen = bool(begins_with and earlier.stable[0])
    if (is_seen and any(said.by_model for said in before)) or (
        is_same_run and any(said.thought for said in before)
    ):
        return {"tokens": lost, "cause": "thoughts_dropped"}
    return None


def _state_lost(earlier: Visit, visit: Visit, likeness: Likeness, lost: int) -> CacheMiss:
    then, now = earlier.cache, visit.cache
    cause: Cause = "not_restorable"
    if visit.obstacle:
        reason = visit.obstacle
    elif then.run.was_lost:
        reason = "the worker that had it crashed or was lost"
    elif then.run is not now.run and then.cannot_save:
        reason = then.cannot_save
    elif then.state_key != now.state_key:
        reason = "the model's files, its build or its settings have changed"
    elif then.run is not now.run:
        cause = "evicted"
        fate = "was not saved, or has left the store" if then.state_key else "is not saved"
        reason = f"the worker that had it was unloaded or is another replica, and its state {fate}"
    elif now.needs_checkpoints and not likeness.is_same_conversation:
        reason = "this model can go back only to a checkpoint, and had none where the prompts part"
    else:
        cause, reason = "evicted", "other conversations took its place in the worker"
    return {"tokens": lost, "cause": cause, "reason": reason}
