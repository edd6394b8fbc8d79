"""Whether a turn ended too early, and whether the model may be made to go on.

A turn that ends inside a thought or a call is broken, so it is always continued. Any other end
may be what the model meant. There we go by the probability that the model gave to going on, and
an end that it was sure of is never turned into a call.
"""

from enum import Enum, auto

from gateway.chat.request import ChatRequest
from gateway.dialects.rendered.parse.parser import Parser

OPEN = ("thought", "call")
"""The kinds of end that leave something open."""
SURE = 0.95
"""Above this probability of ending, the model is sure."""


class Verdict(Enum):
    END = auto()
    CONTINUE = auto()
    CONTINUE_WITH_TEXT = auto()
    """What follows is held back, and thrown away if it leads to a call."""


def unfinished(parser: Parser, request: ChatRequest, recover: str, forced: bool) -> str | None:
    """How the turn that this parser has read falls short, by the name under which it is counted."""
    if parser.ended_in_call:
        return "call"
    if parser.has_calls:
        return None
    if parser.in_thought:
        return "thought"
    if request.fields.get("grammar"):
        return None
    if not parser.has_answer:
        return "empty"
    if forced:
        return None
    if parser.after_backtick:
        return "backtick"
    if parser.after_colon and request.callable_tools:
        return "colon"
    return "sentence" if recover == "sentences" and parser.mid_sentence else None


def verdict_on(kind: str | None, end_probability: float | None, may_call: bool) -> Verdict:
    """A worker that gives no probabilities leaves the model's end as sure."""
    if kind is None:
        return Verdict.END
    if kind in OPEN or (end_probability is not None and end_probability <= SURE):
        return Verdict.CONTINUE
    if kind == "colon":  # Only a call is expected after it.
        return Verdict.END
    return Verdict.CONTINUE_WITH_TEXT if may_call else Verdict.CONTINUE
