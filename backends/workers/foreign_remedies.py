"""The changes to a request that some servers ask for when they refuse it."""

import hashlib
import re
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from backends.workers.connection import Json
from backends.workers.too_long import TOO_LONG

_NO_SIGNATURE = {"google": {"thought_signature": "skip_thought_signature_validator"}}
"""Google's word for a call that another model made, or whose signature was not kept."""
_UNSUPPORTED = (
    r"unsupported|(not|n't) (\w+ )?(support|permitted|allowed|available|enabled)"
    r"|unrecogni[sz]ed|unknown|unexpected|extra.(forbidden|input)"
)
_BAD_VALUE = r"invalid (\w+ )?value|must be one of|should be"


class Remedy(NamedTuple):
    complaint: re.Pattern[str]
    """How a server asks for it."""
    applied: Callable[[Json], Json]
    drops: str = ""
    """The field that it leaves out, if any."""


def _leaving_out(name: str, other_complaint: str = "") -> Remedy:
    """Where a value follows the name, the server is quoting the request, and not complaining."""
    named = name.replace("_", "[_. ]") + r"""(?!\\*["']:|=)"""
    # One conversation's bad thought is no reason to leave out those of others.
    words = _UNSUPPORTED if name == "reasoning_content" else f"{_UNSUPPORTED}|{_BAD_VALUE}"
    complaints = [f"{named}.{{0,120}}({words})", f"({words}).{{0,120}}{named}"]
    pattern = "|".join(filter(None, [*complaints, other_complaint]))
    return Remedy(re.compile(pattern, re.IGNORECASE), partial(_without, name=name), name)


def _without(body: Json, name: str) -> Json:
    plainer = {key: value for key, value in body.items() if key != name}
    if name == "reasoning_content" and "messages" in body:
        plainer["messages"] = [_without(message, name) for message in body["messages"]]
    return plainer


def _without_limit(body: Json) -> Json:
    return _without(_without(body, "max_tokens"), "max_completion_tokens")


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


NEW_LIMIT_NAME = Remedy(re.compile(r"use\W+max_completion_tokens", re.IGNORECASE), _with_new_name)
SHORT_CALL_IDS = Remedy(re.compile(r"call id.{0,200}length of 9", re.IGNORECASE), _with_short_ids)
SIGNATURES = Remedy(re.compile(r"missing.{0,20}thought_signature"), _with_signatures)
_LIMIT_TOO_HIGH = r"max_(completion_)?tokens.{0,120} (too large|less than|at most|exceed)"
OWN_LIMIT = Remedy(
    re.compile(f"{TOO_LONG.pattern}|{_LIMIT_TOO_HIGH}", re.IGNORECASE), _without_limit
)
"""If the prompt alone fits, the server's own limit ends the reply before the client's would."""
REMEDIES = (
    NEW_LIMIT_NAME,
    SHORT_CALL_IDS,
    SIGNATURES,
    OWN_LIMIT,
    _leaving_out("reasoning_effort", r"not support thinking|invalid (think|reasoning) value"),
    *map(_leaving_out, ("reasoning_content", "chat_template_kwargs", "stream_options")),
    # The gateway holds the reply to these itself.
    *map(_leaving_out, ("parallel_tool_calls", "structured_outputs")),
    *map(_leaving_out, ("guided_choice", "guided_regex")),
)
