"""Requests that an agent makes beside its conversation, for a title or a summary.

Claude Code and Codex cannot be set to ask for these in a way that suits a local model, but they
label them in a header.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from gateway.chat.messages import Assistant, Message, System, User
from gateway.chat.request import ChatRequest, Thinking
from gateway.observe.trace import Trace

CLAUDE_CODE_CLASS, CODEX_METADATA = LABELS = (
    "x-claude-code-request-class",
    "x-codex-turn-metadata",
)
CODEX_TITLE = re.compile(r'"thread_source"\s*:\s*"thread_title"')


def as_labelled(request: ChatRequest, headers: Mapping[str, str], trace: Trace) -> ChatRequest:
    if headers.get(CLAUDE_CODE_CLASS) == "compaction":
        return _keeping_thoughts(request)
    # A thought before a title would keep the user's own turn waiting.
    if request.thinking.enabled is None and _is_side_request(request, headers):
        trace.repairs.append("side_request")
        return replace(request, thinking=Thinking(enabled=False))
    return request


def _keeping_thoughts(request: ChatRequest) -> ChatRequest:
    """In the middle of a task, the instruction to summarize becomes a reminder, as Codex's does.

    A user's message would make the template drop the task's thoughts, and the worker would process
    the whole task again just when it is longest.
    """
    match request.messages:
        case [*history, User() as instruction] if _is_in_a_task_with_thoughts(history):
            messages = [*history, System(instruction.content)]
            return replace(request, messages=messages, tool_choice="none")
    return request


def _is_in_a_task_with_thoughts(history: Sequence[Message]) -> bool:
    replies = [message for message in history if isinstance(message, Assistant)]
    return bool(replies and replies[-1].calls) and any(reply.reasoning for reply in replies)


def _is_side_request(request: ChatRequest, headers: Mapping[str, str]) -> bool:
    if headers.get(CLAUDE_CODE_CLASS) == "auxiliary":
        # With tools, it repeats the conversation so as to use its cache. That would be lost in a
        # template that writes the thinking switch at the start of the prompt.
        return not request.tools
    return bool(CODEX_TITLE.search(headers.get(CODEX_METADATA, "")))
