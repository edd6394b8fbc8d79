"""Which markers are masked in which part of a request."""

import re
from functools import lru_cache

from msgspec.structs import replace

from gateway.chat.messages import Assistant, System, TextMessage, Tool, ToolResult
from gateway.chat.request import Json
from gateway.families.syntax import Family
from gateway.prompt.history.markers import Mask, mask_for
from gateway.prompt.history.repairs import History, split_prefill

STRUCTURE_TAG = re.compile(
    r"</?(?:\w+:)?(?:tool_?(?:call|response|result|output)s?|function_(?:call|result)s?"
    r"|think|response|result|observation|assistant|user|system|role)(?::\w+)?>"
)
LEADING_THOUGHT = re.compile(r"\s*<think>.*?</think>", re.DOTALL)


@lru_cache(maxsize=64)
def structure_tags(template: str, family: Family | None) -> tuple[str, ...]:
    """What gives a prompt its structure, and need not be a control token."""
    tags = set(STRUCTURE_TAG.findall(template))
    if family:
        tags |= {*family.result_tags, *family.calls.open, *family.calls.closers[-1:]}
        tags |= {family.thought.open, family.thought.close} if family.thought else set()
    return tuple(sorted(tags))


class Masking:
    """Control tokens are masked everywhere. Tags are left to whoever may mean them.

    That is the system prompt, a prefill, and a client that offers no tools, which may be running a
    protocol of its own in the text.
    """

    def __init__(self, control_tokens: str, tags: tuple[str, ...], has_tools: bool) -> None:
        self._has_tools = has_tools
        self._control = mask_for(control_tokens)
        self._thought = mask_for(control_tokens, tuple(tag for tag in tags if "think" in tag))
        self.whole = mask_for(control_tokens, tags)

    def masked(
        self, history: History, tools: list[Tool], kwargs: Json
    ) -> tuple[History, list[Tool], Json] | None:
        """None if there is nothing to mask."""
        sent = (history, tools, kwargs)
        if not self.whole.finds(sent):
            return None
        earlier, _ = split_prefill(history)
        messages = [self._masked(message) for message in earlier]
        messages += self._control.mask(history[len(earlier) :])
        result = (messages, self._control.mask(tools), self._control.mask(kwargs))
        return None if result == sent else result

    def _masked(self, message: TextMessage) -> TextMessage:
        """A thought that a client has left at the start of an answer is the template's to read."""
        mask, text = self._mask_for(message), message.content
        thought = LEADING_THOUGHT.match(text) if isinstance(message, Assistant) else None
        if not thought:
            return mask.mask(message)
        content = self._control.mask(thought[0]) + mask.mask(text[thought.end() :])
        return replace(mask.mask(message), content=content)

    def _mask_for(self, message: TextMessage) -> Mask:
        if isinstance(message, System):
            return self._control
        if self._has_tools or isinstance(message, ToolResult):
            return self.whole
        return self._thought if isinstance(message, Assistant) else self._control
