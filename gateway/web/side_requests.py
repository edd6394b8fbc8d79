"""Requests that an agent makes beside its conversation, such as for a title.

A thought before a title would keep the user's own turn waiting. Claude Code and Codex cannot be set
to ask for these without thinking, but they label them in a header.
"""

import re
from collections.abc import Mapping
from dataclasses import replace

from gateway.chat.request import ChatRequest, Thinking
from gateway.observe.trace import Trace

LABELS = {
    "x-claude-code-request-class": re.compile(r"\Aauxiliary\Z"),
    "x-codex-turn-metadata": re.compile(r'"thread_source"\s*:\s*"thread_title"'),
}


def without_side_thinking(
    request: ChatRequest, headers: Mapping[str, str], trace: Trace
) -> ChatRequest:
    """Turn thinking off for a side request that leaves the switch open.

    One with tools is left alone. It repeats the conversation so as to use its cache, and some
    templates write the thinking switch at the start of the prompt.
    """
    is_labelled = any(label.search(headers.get(name, "")) for name, label in LABELS.items())
    if not is_labelled or request.tools or request.thinking.enabled is not None:
        return request
    trace.repairs.append("side_request")
    return replace(request, thinking=Thinking(enabled=False))
