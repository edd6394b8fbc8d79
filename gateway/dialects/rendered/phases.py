"""The phases of a rendered reply, and the moves between them.

A reply takes one request to the worker, called a step, unless something goes wrong in it.
"""

from enum import Enum, auto


class Phase(Enum):
    READY = auto()
    """Another step is due."""
    READING = auto()
    INTERRUPTED = auto()
    """We want no more of the running step, and hang up on the worker."""
    ENDED_EARLY = auto()
    """The model stopped too soon. The turn decides whether it goes on."""
    FINISHED = auto()
    LOOPED = auto()
    """The client gets what was said, and then an error."""


# Any phase may go back to READY, since a worker can be lost at any time.
MOVES = {
    Phase.READY: {Phase.READING, Phase.FINISHED},
    Phase.READING: {Phase.INTERRUPTED, Phase.ENDED_EARLY, Phase.FINISHED},
    Phase.INTERRUPTED: {Phase.FINISHED},
    Phase.ENDED_EARLY: {Phase.FINISHED},
    Phase.FINISHED: {Phase.LOOPED},
    Phase.LOOPED: set[Phase](),
}


class Interruption(Enum):
    """Why we hang up in the middle of a step. The values are the names in metrics and logs."""

    END = "end"
    """The reply has ended, though the worker would go on."""
    UNBIASED = "unbiased"
    """The next step goes on without the bias against the end tokens."""
    MENTION = "mention"
    """A marker was only spoken of, and the grammar has taken it for the real thing."""
    THINKING_BUDGET = "thinking_budget"
    THOUGHT_LOOP = "thought_loop"
    ANSWER_LOOP = "loop"
    CALL_LOOP = "call_loop"


def moved(old: Phase, new: Phase) -> Phase:
    assert new in (old, Phase.READY) or new in MOVES[old], f"a reply went from {old} to {new}"
    return new
