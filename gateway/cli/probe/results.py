"""What a model said, and what the probe makes of it."""

import json
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from gateway.chat.events import Call
from gateway.chat.request import Json

Status = Literal["pass", "fail", "skip"]
Cause = Literal["model", "dialect", "template", "preset", "server"]
Lines = dict[str, str]
"""Preset keys with their values."""


@dataclass
class Reply:
    """One reply, as a client gets it."""

    request: Json
    text: str = ""
    reasoning: str = ""
    calls: list[Call] = field(default_factory=list)
    finish: str | None = None
    """The `finish_reason`. None if the request failed, or if we stopped reading."""
    error: str | None = None
    usage: Json = field(default_factory=dict)
    timings: Json = field(default_factory=dict)
    seconds: float = 0

    @property
    def tools(self) -> list[str]:
        return [tool["function"]["name"] for tool in self.request.get("tools", ())]

    def arguments_for(self, tool: str) -> list[Json]:
        return [json_object(call.arguments) for call in self.calls if call.name == tool]


class Raw(NamedTuple):
    """A request's prompt, and the model's reply with no grammar and no parser."""

    prompt: str | None = None
    reply: str | None = None
    dialect: str | None = None


class Advice(NamedTuple):
    cause: Cause
    why: str
    key: str
    """The preset key to try."""
    change: str
    lines: Lines | None = None
    """The change, if the gateway can try it without a load."""


class Verdict(NamedTuple):
    status: Status
    detail: str = ""
    advice: Advice | None = None
    """Set by a check that knows the cause of its failure."""


def json_object(text: str) -> Json:
    """Empty if the text is no JSON object."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}
