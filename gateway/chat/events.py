"""What a turn produces, and the fold that makes an unstreamed answer of it."""

import secrets
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

from gateway.chat.search import Search

FinishReason = Literal["stop", "length", "tool_calls", "content_filter"]


@dataclass(slots=True)
class Begin:
    """The first event of an answer. From here on, no other model can take over."""

    other_name: str | None = None
    """What to call the model, if not by the client's name for it."""
    prompt_tokens: int = 0
    queue_seconds: float = 0
    reasoning_format: str = "auto"
    """The request's `reasoning_format`, or else that of the preset that answers."""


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
    """The call is whole. A call that never gets this event must not be run."""


@dataclass(slots=True)
class SearchStart(CallStart):
    """A call that the gateway runs itself. Only a request with `web_search` gets one."""

    query: str = ""


@dataclass(slots=True)
class SearchEnd(CallEnd):
    search: Search


@dataclass(slots=True)
class Logprobs:
    tokens: list[dict[str, Any]]


@dataclass(slots=True)
class Repair:
    """Something was mended or dropped. It is counted and logged, and not sent."""

    kind: str


@dataclass(slots=True)
class Recovery:
    """The model was made to go on where it had stopped. Like a repair, it is only counted."""

    kind: str


@dataclass(slots=True)
class Verbatim:
    """A chunk of plain text as the worker sent it, for clients of llama-server's own routes."""

    chunk: dict[str, Any]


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
    verbatim: dict[str, Any] | None = None
    """The worker's last chunk, for plain text."""
    repeats_prompt: bool = False
    """An earlier choice had the same prompt, which counts once."""
    context_full: bool = False
    """The reason is `length` because the context ran out, and not the reply's own limit."""
    was_repeating: bool = False
    """The reason is `length`, and the text had been repeating itself for a while."""


Content = Reasoning | Text | CallStart | CallArguments | CallEnd | Logprobs | Verbatim | Finish
Event = Content | Repair | Recovery
"""What a dialect makes of a worker's answer."""
ClientEvent = Begin | Content
"""What an encoder gets."""


@dataclass(slots=True)
class Call:
    id: str
    name: str
    arguments: str


@dataclass(slots=True)
class Reply:
    """One choice, whole."""

    events: list[ClientEvent | Event]
    finish: Finish

    @property
    def reasoning(self) -> str:
        return "".join(event.text for event in self.events if isinstance(event, Reasoning))

    @property
    def text(self) -> str:
        return "".join(event.text for event in self.events if isinstance(event, Text))

    @property
    def calls(self) -> list[Call]:
        return whole_calls(self.events)

    @property
    def logprobs(self) -> list[dict[str, Any]]:
        parts = (event for event in self.events if isinstance(event, Logprobs))
        return [token for part in parts for token in part.tokens]

    @property
    def chunks(self) -> list[dict[str, Any]]:
        return [event.chunk for event in self.events if isinstance(event, Verbatim)]


def fold(events: Iterable[ClientEvent | Event]) -> list[Reply]:
    """One reply for each choice."""
    replies = []
    choice: list[ClientEvent | Event] = []
    for event in events:
        choice.append(event)
        if isinstance(event, Finish):
            replies.append(Reply(choice, event))
            choice = []
    return replies


def whole_calls(events: Iterable[ClientEvent | Event]) -> list[Call]:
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


def total_usage(finishes: Iterable[Finish]) -> Usage:
    total = Usage()
    for finish in finishes:
        total.output += finish.usage.output
        total.reasoning += finish.usage.reasoning
        if not finish.repeats_prompt:
            total.prompt += finish.usage.prompt
            total.cached += finish.usage.cached
    return total
