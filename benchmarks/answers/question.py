"""A question with a checked outcome, and how it is put to a server."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import httpx

Json = dict[str, Any]
MAX_TOKENS = 400
SECONDS = 1800


class Chat(Protocol):
    def __call__(self, messages: list[Json], **fields: Any) -> Json:
        """Returns the assistant's message."""


class Question(NamedTuple):
    name: str
    is_answered_by: Callable[[Chat], bool]


class Call(NamedTuple):
    id: str
    name: str
    arguments: Any


def calls_in(message: Json) -> list[Call]:
    return [
        Call(call["id"], call["function"]["name"], json.loads(call["function"]["arguments"]))
        for call in message.get("tool_calls") or ()
    ]


@dataclass
class Attempt:
    question: str
    is_right: bool = False
    replies: list[Json] = field(default_factory=list)


def attempt(question: Question, http: httpx.Client, settings: Json) -> Attempt:
    """An error from the server, or a reply that is not the JSON it should be, is a wrong answer."""
    result = Attempt(question.name)

    def chat(messages: list[Json], **fields: Any) -> Json:
        body = {"messages": messages, "temperature": 0, "max_tokens": MAX_TOKENS} | settings
        response = http.post("/v1/chat/completions", json=body | fields, timeout=SECONDS)
        reply = response.json()
        result.replies.append(reply["choices"][0]["message"] if response.is_success else reply)
        response.raise_for_status()
        return result.replies[-1]

    try:
        result.is_right = question.is_answered_by(chat)
    except (httpx.HTTPStatusError, json.JSONDecodeError):
        result.is_right = False
    return result
