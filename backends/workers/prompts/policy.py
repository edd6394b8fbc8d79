"""What to restore, prime and park. States and costs go in, and moves come out."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from backends.workers.prompts.prompt import Mark, Prompt

WORTH_A_FILE = 256
"""Characters. Fewer are processed faster than a file is opened."""
WORTH_A_ROUND_TRIP = 1024
MAX_RESIDENTS = 256
RECENT_CHECKPOINTS = 14
"""A worker keeps 32, and makes about two for each that we know of."""
MICRO_BATCH = 2048
"""Characters. Of older checkpoints, newer builds keep the first: this far before a primed place."""
# How llama-server picks a state for a prompt. It takes a slot that has this share of the prompt,
# or else a state in its memory of which this share would be kept. The rest of the state is lost.
SHARE_OF_PROMPT, SHARE_OF_STATE = 0.1, 0.25


@dataclass(frozen=True, eq=False)
class Resident:
    """A conversation whose state the worker holds, as far as we know."""

    prompt: Prompt
    """Its last one."""
    resumes: tuple[Mark, ...]
    """Where the worker can continue from, shortest first."""
    size: int
    """Bytes, estimated."""
    seconds: float
    """What it would take to process again."""
    used: float = 0
    """The time of its last turn, as a file's times are given."""


@dataclass(frozen=True)
class Saved:
    """A state in the store."""

    name: str
    resumes: tuple[Mark, ...]
    size: int
    seconds: float
    tokens: int


@dataclass(frozen=True)
class Limits:
    needs_checkpoints: bool
    """The model's memory cannot be cut back to any token."""
    room: float
    """Bytes for states in the worker's memory."""
    disk_speed: float
    """Bytes a second."""
    slots: int = 1
    is_attached: bool = False
    """The worker may hold conversations from before the gateway started."""
    whole_files: bool = True
    """A restored state has its checkpoints. Otherwise it can be continued once, from its end."""


@dataclass
class Moves:
    """To be made in this order, before the prompt is sent."""

    park: list[Resident] = field(default_factory=list)
    """The worker is about to lose these. Each is saved if that pays, and then forgotten."""
    clear: bool = False
    """Have the worker put its slots' states aside, so that it spoils none for a worse match."""
    bring: Resident | None = None
    """Put this one in a slot. The worker would not take it from its memory for so little of it."""
    restore: Saved | None = None
    prime: list[int] = field(default_factory=list)
    continues: Resident | None = None
    """The turn takes this one's place."""
    resumes: tuple[Mark, ...] = ()
    """Of the state that the turn leaves."""


def before_turn(
    prompt: Prompt,
    residents: Sequence[Resident],
    in_slot: Resident | None,
    saved: Sequence[Saved],
    limits: Limits,
) -> Moves:
    """`residents` are oldest first. `in_slot` is the one that the worker ran last, if any."""
    moves = Moves()
    source = _best_resident(prompt, residents)
    known = source.resumes if source else ()
    moves.restore = _worth_restoring(prompt, prompt.reach(known), saved, limits)
    if source and _continues(prompt, source):
        moves.continues = source
    elif source and not moves.restore and _would_be_taken(prompt, source):
        moves.park.append(source)
    if moves.restore:
        known = moves.restore.resumes
    elif source and source is not in_slot:
        others = (other for other in residents if other is not source)
        has_rival = any(_could_be_picked(prompt, other) for other in others)
        moves.clear = has_rival or limits.needs_checkpoints
    staying = [each for each in residents if each is not moves.continues and each not in moves.park]
    if overflow := _overflow(staying, limits):
        moves.park += overflow
        moves.clear = not moves.restore  # Parking leaves one of them in a slot.
    if not limits.room:
        moves.clear = False  # The worker has nowhere to put a state aside.
    is_put_aside = limits.room and (source is not in_slot or moves.clear)
    if source and is_put_aside and not moves.restore and not _would_be_taken(prompt, source):
        if source not in moves.park and _is_worth_bringing(prompt, source):
            moves.bring = source
        else:
            known = ()
    moves.resumes = prompt.regular_marks
    if limits.needs_checkpoints:
        kept = [mark for mark in known if prompt.has(mark)]
        # Priming would cut back a state that the worker has and we do not know of.
        may_be_held = limits.is_attached and not prompt.is_first_turn and not moves.continues
        if not may_be_held:
            moves.prime = _worth_priming(prompt, kept[-1].length if kept else 0)
        if moves.restore and not limits.whole_files:
            kept = []
        made = map(prompt.mark, [*moves.prime, prompt.stable])
        moves.resumes = _surviving(prompt, sorted({*kept, *made}))
    return moves


def is_worth_saving(resident: Resident, limits: Limits) -> bool:
    saving_and_restoring = 2 * resident.size / limits.disk_speed
    return resident.prompt.stable >= WORTH_A_FILE and saving_and_restoring < resident.seconds


def exact_cuts(resident: Resident) -> list[int]:
    """Where to save a state, longest first, if a file can be continued only from its very end."""
    prompt = resident.prompt
    checkpoints = [mark.length for mark in resident.resumes]
    cuts = [prompt.stable]
    for parting in reversed(prompt.partings):
        is_near = any(0 <= parting - length < WORTH_A_ROUND_TRIP for length in checkpoints)
        if is_near and WORTH_A_ROUND_TRIP <= parting < cuts[-1]:
            cuts.append(parting)
    return cuts


def is_saved(end: Mark, saved: Sequence[Saved]) -> bool:
    return any(state.resumes[-1] == end for state in saved)


def outdated(prompt: Prompt, saved: Sequence[Saved], keep: Sequence[int]) -> list[Saved]:
    """The conversation's earlier states, less those that end at one of `keep`."""
    return [
        state
        for state in saved
        if prompt.has(state.resumes[-1]) and state.resumes[-1].length not in keep
    ]


def _best_resident(prompt: Prompt, residents: Sequence[Resident]) -> Resident | None:
    """The prompt's own conversation, or else the most recent of those that match about as well."""
    reaches = {resident: _shared(prompt, resident) for resident in reversed(residents)}
    best = max(reaches.values(), default=0)
    close = [each for each, reach in reaches.items() if reach and best - reach < WORTH_A_FILE]
    own = [each for each in close if prompt.has(each.prompt.mark(each.prompt.asked))]
    return next(iter(own or close), None)


def _shared(prompt: Prompt, resident: Resident) -> int:
    return prompt.reach(resident.prompt.regular_marks)


def _continues(prompt: Prompt, resident: Resident) -> bool:
    """Whether taking its state loses nothing that will be wanted again."""
    earlier = resident.prompt
    if earlier.stable - _shared(prompt, resident) < WORTH_A_ROUND_TRIP:
        return True
    is_next_turn = earlier.asked > 0 and prompt.has(earlier.mark(earlier.asked))
    return is_next_turn and _would_be_taken(prompt, resident)


def _would_be_taken(prompt: Prompt, resident: Resident) -> bool:
    return _shared(prompt, resident) >= SHARE_OF_STATE * resident.prompt.stable


def _could_be_picked(prompt: Prompt, resident: Resident) -> bool:
    return _shared(prompt, resident) >= SHARE_OF_PROMPT * len(prompt.text)


def _is_worth_bringing(prompt: Prompt, resident: Resident) -> bool:
    gain = prompt.reach(resident.resumes)
    return gain >= WORTH_A_ROUND_TRIP and _could_be_picked(prompt, resident)


def _worth_restoring(
    prompt: Prompt, held: int, saved: Sequence[Saved], limits: Limits
) -> Saved | None:
    def seconds_gained(state: Saved) -> float:
        gain = prompt.reach(state.resumes) - held
        if gain < WORTH_A_FILE:
            return 0
        return state.seconds * gain / state.resumes[-1].length - state.size / limits.disk_speed

    paying = [state for state in saved if seconds_gained(state) > 0]
    return max(paying, key=lambda state: (prompt.reach(state.resumes), -state.size), default=None)


def _worth_priming(prompt: Prompt, start: int) -> list[int]:
    cuts = []
    for parting in prompt.partings:
        if parting - start >= WORTH_A_ROUND_TRIP and parting < prompt.stable:
            cuts.append(start := parting)
    return cuts


def _surviving(prompt: Prompt, checkpoints: list[Mark]) -> tuple[Mark, ...]:
    recent = checkpoints[-RECENT_CHECKPOINTS:]
    first = prompt.partings[0] - MICRO_BATCH if prompt.partings else 0
    if recent != checkpoints and 0 < first < recent[0].length:
        return (prompt.mark(first), *recent)
    return tuple(recent)


def _overflow(residents: Sequence[Resident], limits: Limits) -> list[Resident]:
    """Those that the worker will have no room for, newest first."""
    if not limits.room:
        # They stay in the slots. When those run out, parking one changes which is taken next.
        return list(reversed(residents)) if len(residents) >= limits.slots else []
    leaving, room = [], limits.room
    for count, resident in enumerate(reversed(residents), 1):
        room -= resident.size
        if room < 0 or count >= MAX_RESIDENTS:
            leaving.append(resident)
    return leaving
