"""Requests that an agent makes beside its conversation, such as for a title.

A thought before a title would keep the user's own turn waiting. Claude Code and Codex cannot be set
to ask for these without thinking, but they label them in a header.
"""

import re
from collections.abc import Mapping
from dataclasses import replace

from gateway.chat.request import ChatRequest, Thinking
from gateway.observe.trace import Trace

CLAUDE_CODE_CLASS, CODEX_METADATA = LABELS = (
    "x-claude-code-request-class",
    "x-codex-turn-metadata",
)
CODEX_TITLE = re.compile(r'"thread_source"\s*:\s*"thread_title"')


def without_side_thinking(
    request: ChatRequest, headers: Mapping[str, str], trace: Trace
) -> ChatRequest:
    """Turn thinking off for a side request that leaves the switch open."""
    if request.thinking.enabled is not None or not _is_side_request(request, headers):
        return request
    trace.repairs.append("side_request")
    return replace(request, thinking=Thinking(enabled=False))


def _is_side_request(request: ChatRequest, headers: Mapping[str, str]) -> bool:
    if headers.get(CLAUDE_CODE_CLASS) == "auxiliary":
        # With tools, it repeats the conversation so as to use its cache. That would be lost in a
        # template that writes the thinking switch at the start of the prompt.
        return not request.tools
    return bool(CODEX_TITLE.search(headers.get(CODEX_METADATA, "")))
