"""The terms in which a family is described. The parser and the grammar both read them.

A pattern is literal text with `{field}` places. A line break in it stands for any white space, or
none.
"""

import re
from dataclasses import dataclass
from functools import cache
from typing import Literal, NamedTuple


@dataclass(frozen=True)
class Thought:
    open: str
    close: str
    ending: str
    """What we write to end a thought that the model has not."""
    reopens: bool = False
    """A thought may also begin after the answer has."""
    also_open: tuple[str, ...] = ()
    """Other spellings that models use for `open`."""
    has_strays: bool = False
    """The model tacks an empty thought onto its answer, or a spare closer onto its next call."""

    @property
    def openers(self) -> tuple[str, ...]:
        return (self.open, *self.also_open)


@dataclass(frozen=True)
class Literals:
    """Arguments as one literal: `{"a": 1}`, `(a=1)` or `{a:1}`."""

    notation: Literal["json", "python", "gemma"] = "json"


@dataclass(frozen=True)
class Tags:
    """Each argument between tags, with strings unquoted."""

    open: str
    close: str
    padding: str = ""
    """Written on each side of a value, and not part of it."""
    notation: Literal["json", "python"] = "json"
    """How values other than strings are written."""


@dataclass(frozen=True)
class Elements:
    """Arguments as nested XML elements, each tag behind a prefix."""

    prefix: str


@dataclass(frozen=True)
class Envelope:
    """The name and the arguments together in one JSON object."""

    name_key: str = "name"
    arguments_key: str = "arguments"
    id_key: str = ""


@dataclass(frozen=True)
class Calls:
    """A block is `open`, `start`, calls, then `close`. With no `close`, it holds one call."""

    open: tuple[str, ...]
    arguments: Literals | Tags | Elements | Envelope
    head: str = ""
    tail: str = ""
    close: str = ""
    start: str = ""
    separator: str = ""
    ends_thought: bool = False
    """The opener is never part of a draft, so it ends a thought."""
    bare: bool = False
    """A reply may also begin with a call that has no opener."""
    tag_prefix: str = ""
    """How each of its tags begins. Just before a call, any such tag is taken for the opener."""
    call_id: str = ""
    """The pattern of the ids that the model must see in a history."""

    @property
    def inner_opener(self) -> str:
        """How a call begins if the model leaves out the block's opener, where that can be told."""
        return "" if self.head.startswith("{") else first_text(self.head)

    @property
    def loose_starts(self) -> tuple[str, ...]:
        """The markers that may begin a call outside any block."""
        return tuple(filter(None, (self.inner_opener, self.tag_prefix)))

    @property
    def name_comes_first(self) -> bool:
        """The tool's name follows the opener, with no markup between."""
        return self.head.startswith("{name}") and not self.start

    @property
    def starts(self) -> tuple[str, ...]:
        """The markers with which a block, or a call inside one, begins."""
        return (*self.open, *filter(None, [self.inner_opener]))

    @property
    def closers(self) -> tuple[str, ...]:
        """The tags that end a call and a block, inner first."""
        texts = (piece.value for piece in pieces(f"{self.tail}\n{self.close}"))
        return tuple(text for text in texts if text.endswith(">"))

    @property
    def spare_closers(self) -> tuple[str, ...]:
        """The closers that a model may write once too often.

        A list's closer is never among them.
        """
        return () if self.start else self.closers


@dataclass(frozen=True)
class Headers:
    """Each message has a header, which names its channel and perhaps a recipient."""

    starts: tuple[str, ...]
    end: str
    channel: str
    """Matches a channel's name."""
    thought_channel: str
    answer_channel: str
    recipient: str
    """Matches the name of a tool, without any namespace."""


@dataclass(frozen=True)
class Efforts:
    kwarg: str = "reasoning_effort"
    levels: tuple[str, ...] = ()
    """The levels that the model knows. Empty means all that the template does not raise on."""
    off: str | None = None
    on: str | None = None
    """The level that turns thinking on when none is asked for."""


@dataclass(frozen=True)
class Family:
    name: str
    signs: tuple[str, ...]
    """Texts that are all in this family's chat template."""
    calls: Calls
    thought: Thought | None = None
    unless: tuple[str, ...] = ()
    """Texts that mark a look-alike."""
    answer_open: tuple[str, ...] = ()
    """Markers that begin the answer, and so end a thought. We write the first."""
    noise: tuple[str, ...] = ()
    """Other markers that carry no text."""
    lead: str = ""
    """The end of every prompt, where the reply's first marker begins in it."""
    always_thinks: bool = False
    """The model opens a thought whatever the template is told."""
    efforts: Efforts = Efforts()
    headers: Headers | None = None
    result_tags: tuple[str, ...] = ()
    """The tags around a tool's result, if the template builds them from pieces."""
    ends: tuple[str, ...] = ()
    """Markers that end the turn, which the model may spell out in place of its end token."""
    schema_first: bool = False
    """The model answers better with its schema at the prompt's head. See `prompt/signature.py`."""

    @property
    def markup(self) -> str:
        """All its markers in one text, in which to look for a model's special tokens."""
        calls, thought = self.calls, self.thought
        parts = [*calls.open, calls.head, calls.tail, calls.close, *self.answer_open, *self.noise]
        parts += [*thought.openers, thought.close] if thought else []
        parts += [value for value in vars(calls.arguments).values() if isinstance(value, str)]
        return " ".join([*parts, GEMMA_QUOTE if calls.arguments == Literals("gemma") else ""])


GEMMA_QUOTE = '<|"|>'


class Piece(NamedTuple):
    kind: Literal["text", "space", "field"]
    value: str


@cache
def pieces(pattern: str) -> tuple[Piece, ...]:
    parts = filter(None, re.split(r"(\n|\{[a-z]+\})", pattern))
    return tuple(map(_piece, parts))


def _piece(part: str) -> Piece:
    if part == "\n":
        return Piece("space", "")
    if part[0] == "{":
        return Piece("field", part[1:-1])
    return Piece("text", part)


def first_text(pattern: str) -> str:
    return next((piece.value for piece in pieces(pattern) if piece.kind == "text"), "")
