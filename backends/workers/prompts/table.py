"""What each slot holds, and what has been saved."""

from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, field
from typing import Literal

from backends.workers.prompts.prompt import BLOCK, Mark, SlotPrompt

UNKNOWN_OWNER = "?"


@dataclass(frozen=True)
class Saved:
    """A state in memory or on disk. It holds no text."""

    name: str
    scope: str
    """The workers that can restore it, and its owner."""
    resumes: tuple[Mark, ...]
    end: Mark
    conversation: Mark | None
    """A prompt that has this mark continues it. None for a beginning that many may share."""
    tokens: int
    seconds: float
    """What it would take to process again."""
    size: int = 0

    def reach(self, prompt: SlotPrompt) -> int:
        return self.end.length if prompt.has(self.end) else prompt.reach(self.resumes)

    def is_continued_by(self, prompt: SlotPrompt) -> bool:
        return self.conversation is not None and prompt.has(self.conversation)


@dataclass(frozen=True)
class State:
    """What a model has computed from a text, as far as we know."""

    prompt: SlotPrompt
    """The conversation's most recent prompt, with the reply added to its text."""
    resumes: tuple[Mark, ...]
    """The earlier places that the model can go back to, shortest first."""
    end: Mark
    """How far the text has been processed."""
    tokens: int
    seconds: float = 0
    """What it would take to process again."""
    replaces: Saved | None = None
    """The conversation's saved state, which is removed when this one is saved."""

    def reach(self, prompt: SlotPrompt) -> int:
        """How much of the prompt need not be processed again."""
        if prompt.owner != self.prompt.owner:
            return 0
        return self.end.length if prompt.has(self.end) else prompt.reach(self.resumes)

    def is_continued_by(self, prompt: SlotPrompt) -> bool:
        earlier = self.prompt
        return prompt.owner == earlier.owner and prompt.has(earlier.mark(earlier.asked))


@dataclass(eq=False)
class NextPrompt:
    """The beginning of a conversation's next prompt, which is to be read ahead."""

    make: Callable[[], Awaitable[SlotPrompt | None]]
    count: Callable[[int], None]
    """Called with the number of tokens that have been read ahead."""
    prompt: SlotPrompt | None = None
    piece: int = 0
    """How many characters are processed at a time, once that has begun."""


@dataclass(eq=False)
class Slot:
    number: int | None
    """None where the worker picks the slot, and this entry only remembers a conversation."""
    owner: str | None = None
    """Whose tokens it holds, according to the worker's last answer. None if it is empty."""
    state: State | None = None
    used: float = 0
    activity: Literal["idle", "moving", "priming", "answering"] = "idle"
    """A slot is `moving` while it is emptied or read ahead in, which ends soon."""
    being_saved: State | None = None
    cuts: list[int] = field(default_factory=list)
    """While it is priming, the places at which it has yet to pause, in order."""
    wanted: set[int] = field(default_factory=set)
    """Other turns wait for a copy of the state, once it has reached these places."""
    next_prompt: NextPrompt | None = None


class Index:
    """Owns a set of saved states. No operation takes longer for there being more of them."""

    def __init__(self) -> None:
        self.states: dict[str, Saved] = {}
        """By name, least recently used first."""
        self.size = 0
        self._by_mark: defaultdict[tuple[str, Mark], dict[str, Saved]] = defaultdict(dict)
        self._lengths: defaultdict[tuple[str, int], Counter[int]] = defaultdict(Counter)
        """For each block of the text, the lengths of the marks that end in it."""

    def add(self, state: Saved) -> None:
        """A state that is already there becomes the most recently used."""
        is_new = self.states.pop(state.name, None) is None
        self.states[state.name] = state
        if is_new:
            self.size += state.size
            for mark in {*state.resumes, state.end}:
                self._by_mark[state.scope, mark][state.name] = state
                self._lengths[state.scope, mark.length // BLOCK][mark.length] += 1

    def discard(self, state: Saved) -> None:
        if self.states.pop(state.name, None):
            self.size -= state.size
            for mark in {*state.resumes, state.end}:
                del self._by_mark[state.scope, mark][state.name]
                if not self._by_mark[state.scope, mark]:
                    del self._by_mark[state.scope, mark]
                self._lengths[state.scope, mark.length // BLOCK] -= Counter([mark.length])

    def at(self, scope: str, mark: Mark) -> Saved | None:
        """The first state that was saved with this mark. It tends to be the shortest."""
        return next(iter(self._by_mark.get((scope, mark), {}).values()), None)

    def best(self, scope: str, prompt: SlotPrompt, longer_than: int) -> Saved | None:
        """The state from which the most of this prompt can be kept."""
        found = (self.at(scope, mark) for mark in self._marks(scope, prompt, longer_than))
        return next(filter(None, found), None)

    def _marks(self, scope: str, prompt: SlotPrompt, longer_than: int) -> Iterator[Mark]:
        for block in range(len(prompt.text) // BLOCK, longer_than // BLOCK - 1, -1):
            for length in sorted(self._lengths.get((scope, block), ()), reverse=True):
                if longer_than < length <= len(prompt.text):
                    yield prompt.mark(length)
