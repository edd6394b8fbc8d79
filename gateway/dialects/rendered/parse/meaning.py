"""What a marker outside a thought means where it stands.

The same characters may open a call in one place and be quoted in another. Each kind of marker has
one rule, and `RULES` pairs them. A meaning that begins with MAYBE is settled by what follows.
"""

from collections.abc import Callable
from enum import Enum, auto
from typing import NamedTuple

from gateway.dialects.rendered.parse.fences import Fences
from gateway.families.syntax import Family

BARE_STARTS = ('\n{"name"', '\n{"type"')
"""Where a call with no opener may follow text."""


class Meaning(Enum):
    TEXT = auto()
    NOTHING = auto()
    THOUGHT = auto()
    CALLS = auto()
    END = auto()
    MAYBE_FENCED_CALLS = auto()
    MAYBE_BARE_CALLS = auto()
    MAYBE_LOOSE_CALLS = auto()
    MAYBE_STRAY = auto()
    """A thought's marker after the answer has begun."""
    MAYBE_FRAMING = auto()
    """A marker such as `</response>`, which is markup only where the answer ends."""
    NESTED_OPENER = auto()
    """An answer's opener inside the answer, such as `<response>` in XML. It is text."""
    NESTED_CLOSER = auto()


class Surroundings(NamedTuple):
    family: Family
    fences: Fences
    in_code: bool
    expects_json: bool
    has_answer: bool
    has_calls: bool
    is_first: bool
    """The client has had neither text nor a call yet."""
    closed_its_thought: bool
    in_nested_answer: bool

    @property
    def is_quoted(self) -> bool:
        return self.in_code or self.fences.in_backticks


def meaning_of(marker: str, around: Surroundings) -> Meaning:
    for markers_of, rule in RULES:
        if marker in markers_of(around.family):
            return rule(marker, around)
    return Meaning.TEXT


def _thought_opener(marker: str, around: Surroundings) -> Meaning:
    thought = around.family.thought
    return Meaning.THOUGHT if around.is_first or (thought and thought.reopens) else _late(around)


def _thought_closer(marker: str, around: Surroundings) -> Meaning:
    """At the start of a turn, it closes a thought that was never opened."""
    return Meaning.NOTHING if around.is_first and not around.closed_its_thought else _late(around)


def _late(around: Surroundings) -> Meaning:
    """Some models leave a thought's marker behind, directly after their text."""
    thought = around.family.thought
    may_be_stray = thought and thought.has_strays and around.fences.last_character.strip()
    return Meaning.MAYBE_STRAY if may_be_stray and not around.is_quoted else Meaning.TEXT


def _answer_opener(marker: str, around: Surroundings) -> Meaning:
    is_inside = around.has_answer and not around.family.lead and not around.has_calls
    return Meaning.NESTED_OPENER if is_inside else Meaning.NOTHING


def _framing(marker: str, around: Surroundings) -> Meaning:
    if around.in_nested_answer:
        return Meaning.NESTED_CLOSER
    return Meaning.MAYBE_FRAMING if around.has_answer else Meaning.NOTHING


def _call_opener(marker: str, around: Surroundings) -> Meaning:
    if around.fences.mark:
        return Meaning.MAYBE_FENCED_CALLS
    return Meaning.TEXT if around.in_code else Meaning.CALLS


def _bare_call(marker: str, around: Surroundings) -> Meaning:
    return Meaning.TEXT if around.in_code or around.expects_json else Meaning.MAYBE_BARE_CALLS


def _end(marker: str, around: Surroundings) -> Meaning:
    return Meaning.TEXT if around.is_quoted else Meaning.END


def _loose_call(marker: str, around: Surroundings) -> Meaning:
    """A word, such as Gemma's `call:`, is too common to count inside a sentence."""
    is_a_word = marker[0].isalpha() and around.fences.in_a_phrase
    is_text = around.is_quoted or around.fences.in_indented_code or is_a_word
    return Meaning.TEXT if is_text else Meaning.MAYBE_LOOSE_CALLS


Rule = Callable[[str, Surroundings], Meaning]
RULES: list[tuple[Callable[[Family], tuple[str, ...]], Rule]] = [
    (lambda family: family.thought.openers if family.thought else (), _thought_opener),
    (lambda family: family.answer_open, _answer_opener),
    (lambda family: family.noise, _framing),
    (lambda family: (family.thought.close,) if family.thought else (), _thought_closer),
    (lambda family: family.calls.open, _call_opener),
    (lambda family: BARE_STARTS, _bare_call),
    (lambda family: family.ends, _end),
    (lambda family: family.calls.loose_starts, _loose_call),
]
