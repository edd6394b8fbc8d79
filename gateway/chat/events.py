"""What a turn produces, and the fold that makes an unstreamed answer of it."""

import secrets
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

FinishReason = Literal["stop", "length", "tool_calls"]


@dataclass(slots=True)
class Reasoning:
    text: str


@dataclass(slots=True)
class Text:
    text: str


@dataclass(slots=True)
class CallStart:
    name: str
    id: str = field(default_factory=lambda: f"call_{secrets.token_hex(12)}")


@dataclass(slots=True)
class CallArguments:
    """A piece of the JSON arguments of the call last started."""

    text: str


@dataclass(slots=True)
class CallEnd:
    """The call is whole. One that never ends must not be run."""


@dataclass(slots=True)
class Logprobs:
    tokens: list[dict[str, Any]]


@dataclass(slots=True)
class Repair:
    """Something was mended or dropped. It is counted and logged, and not sent."""

    kind: str


@dataclass(slots=True)
class Recovery:
    """The turn ended too early, and is being continued. Like a repair, it is counted and not sent."""

    kind: str


@dataclass(slots=True)
class Usage:
    prompt: int = 0
    cached: int = 0
    """The part of `prompt` that the worker did not have to process."""
    output: int = 0
    reasoning: int = 0
    """The part of `output` that was thought."""


@dataclass(slots=True)
class Finish:
    """The end of one choice. With `n` above 1, the next choice follows."""

    reason: FinishReason
    usage: Usage
    timings: dict[str, Any] = field(default_factory=dict)
    stop_string: str | None = None


Event = (
    Reasoning | Text | CallStart | CallArguments | CallEnd | Logprobs | Repair | Recovery | Finish
)


@dataclass(slots=True)
class Call:
    id: str
    name: str
    arguments: str


@dataclass(slots=True)
class Reply:
    reasoning: str
    text: str
    calls: list[Call]
    logprobs: list[dict[str, Any]]
    finish: Finish


def fold(events: Iterable[Event]) -> list[Reply]:
    """One reply for each choice."""
    replies, choice = [], []
    for event in events:
        choice.append(event)
        if isinstance(event, Finish):
            reasoning = "".join(part.text for part in choice if isinstance(part, Reasoning))
            text = "".join(part.text for part in choice if isinstance(part, Text))
            logprobs = [
                token for part in choice if isinstance(part, Logprobs) for token in part.tokens
            ]
            replies.append(Reply(reasoning, text, whole_calls(choice), logprobs, event))
            choice = []
    return replies


def whole_calls(events: Iterable[Event]) -> list[Call]:
    calls: list[Call] = []
    start, pieces = None, []
    for event in events:
        if isinstance(event, CallStart):
            start, pieces = event, list[str]()
        elif isinstance(event, CallArguments):
            pieces.append(event.text)
        elif isinstance(event, CallEnd) and start:
            calls.append(Call(start.id, start.name, "".join(pieces)))
    return calls


def total_usage(finishes: list[Finish]) -> Usage:
    """All choices share one prompt."""
    usages = [finish.usage for finish in finishes] or [Usage()]
    return Usage(
        usages[0].prompt,
        usages[0].cached,
        sum(u.output for u in usages),
        sum(u.reasoning for u in usages),
    )
