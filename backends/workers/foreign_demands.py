"""What some servers demand beyond OpenAI's format. Each says so only when it refuses a request."""

import hashlib
import re
from collections.abc import Callable
from typing import NamedTuple

from backends.workers.connection import Json

_NO_SIGNATURE = {"google": {"thought_signature": "skip_thought_signature_validator"}}
"""Google's word for a call that another model made, or whose signature was not kept."""


class Demand(NamedTuple):
    complaint: re.Pattern[str]
    met: Callable[[Json], Json]


def _with_new_name(body: Json) -> Json:
    return {"max_completion_tokens" if key == "max_tokens" else key: body[key] for key in body}


def _with_short_ids(body: Json) -> Json:
    def short(call_id: str) -> str:
        return hashlib.sha256(call_id.encode()).hexdigest()[:9]

    body = _with_each_call(body, lambda call: call | {"id": short(call["id"])})
    return _with_each(body, "tool_call_id", short)


def _with_signatures(body: Json) -> Json:
    return _with_each_call(body, lambda call: call | {"extra_content": _NO_SIGNATURE})


def _with_each_call(body: Json, change: Callable[[Json], Json]) -> Json:
    return _with_each(body, "tool_calls", lambda calls: [change(call) for call in calls])


def _with_each(body: Json, key: str, change: Callable[..., object]) -> Json:
    if "messages" not in body:
        return body
    messages = [
        message | {key: change(message[key])} if message.get(key) else message
        for message in body["messages"]
    ]
    return body | {"messages": messages}


DEMANDS = (
    Demand(re.compile(r"use\W+max_completion_tokens", re.IGNORECASE), _with_new_name),
    Demand(re.compile(r"call id.*length of 9", re.IGNORECASE), _with_short_ids),
    Demand(re.compile(r"thought_signature"), _with_signatures),
)
