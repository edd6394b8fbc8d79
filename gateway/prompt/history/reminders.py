"""Keeps what an agent tells its model in the middle of a task from looking like a new question.

A template drops the thoughts that came before the last user message. So a reminder that became a
user message would cost the model the thoughts of its task, and the worker its cache.
"""

import re

from msgspec.structs import replace

from gateway.chat.messages import System, TextMessage, ToolResult, User
from gateway.prompt.history.repairs import History
from gateway.prompt.template.traits import Traits

REMINDERS = re.compile(
    r"(?:\s*+(?><(system-reminder|environment_details|subagent_notification)>.*?</\1>))++\s*+",
    re.DOTALL,
)
"""The tags in which Claude Code, opencode, Cline and Codex send reminders as the user's text."""


def reminders_in_results(history: History, traits: Traits) -> History:
    """Each reminder that follows a tool's result becomes the end of that result."""
    merged: History = []
    for message in history:
        if merged and isinstance(merged[-1], ToolResult) and _would_be_a_question(message, traits):
            merged[-1] = replace(merged[-1], content=f"{merged[-1].content}\n\n{message.content}")
        else:
            merged.append(message)
    return merged


def _would_be_a_question(message: TextMessage, traits: Traits) -> bool:
    if isinstance(message, System):
        return not traits.late_system
    is_reminder = isinstance(message, User) and REMINDERS.fullmatch(message.content)
    return bool(is_reminder and traits.reasoning_field)
