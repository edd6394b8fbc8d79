"""What is remembered of a turn, to tell later why a prompt was processed again. It has no text."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, NotRequired, TypedDict

from backends.workers.prompts.work import Life

Cause = Literal[
    "system_changed",
    "tools_changed",
    "history_changed",
    "thoughts_dropped",
    "evicted",
    "not_restorable",
]
OWN_CACHE = "the request has `cache_prompt: false`"
Beginning = tuple[int, int]
"""The length and the checksum of a prompt's first characters."""


class CacheMiss(TypedDict):
    tokens: int
    cause: Cause
    message_index: NotRequired[int]
    reason: NotRequired[str]


class Piece(NamedTuple):
    """The system prompt, or the tools."""

    checksum: int
    size: int
    blocks: frozenset[int]
    """Cut from both ends, so that those before and after an edit stay the same."""


class Said(NamedTuple):
    checksum: int
    size: int
    thought: int
    """A checksum, or 0 for none."""
    by_model: bool
    arguments: int = 0
    """A checksum of those of its calls."""


@dataclass(frozen=True, slots=True)
class Footprint:
    """A request as its client sent it."""

    system: Piece
    tools: Piece
    messages: tuple[Said, ...]
    """Those after the system prompt."""
    first_index: int
    """Of these among all the request's messages."""

    @property
    def size(self) -> int:
        return self.system.size + self.tools.size + sum(said.size for said in self.messages)


class Keeping(NamedTuple):
    """How one life of a worker keeps states."""

    life: Life
    state_key: str = ""
    """Equal for workers that can take each other's saved states. Empty if it saves none."""
    cannot_save: str = ""
    needs_checkpoints: bool = False


@dataclass(slots=True, eq=False)
class Visit:
    """One turn at one worker."""

    worker: str
    footprint: Footprint
    keeping: Keeping
    head: Beginning = (0, 0)
    """Up to the first user message."""
    stable: Beginning = (0, 0)
    opening_size: int = 0
    """What follows `stable`, which no later prompt is expected to repeat."""
    begins_with: Callable[[Beginning], bool] | None = None
    """It holds the prompt, so it is dropped when the request ends. None if that is not known."""
    obstacle: str = ""
    """Why a state that there was could not be used."""
    reply: int = 0
    """The checksum that the reply will have when it comes back as a message."""
    ending: int = 0
    """The checksum of its last message."""
    tokens: int = 0
    request_id: str = ""
    began: float = field(default_factory=time.monotonic)
    ended: float = 0
