"""Works out how a conversation's next prompt will begin, so that it can be read ahead."""

import secrets
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from dataclasses import replace

from backends.workers.prompts.prompt import SlotPrompt
from backends.workers.prompts.table import NextPrompt
from gateway.chat.conversation import conversation_of
from gateway.chat.errors import GatewayError
from gateway.chat.events import Reply
from gateway.chat.messages import Assistant, Message, ToolCall, ToolResult, User
from gateway.chat.request import ChatRequest

REMEMBERED = 4096
UNKNOWN_TEXT = f"Z{secrets.token_hex(8)}"
"""This text stands for what the client will add."""
INHERITED = ("owner", "is_private", "slot", "may_reuse")
"""What the next prompt has in common with the last, besides its beginning."""
Render = Callable[[ChatRequest], Awaitable[SlotPrompt | None]]


class Guesser:
    """Owns the memory of which replies had a thought, from which it learns a client's habit."""

    def __init__(self, on_read: Callable[[str, int], None]) -> None:
        self._on_read = on_read
        self._had_thought: OrderedDict[tuple[str | None, int], None] = OrderedDict()
        """The replies that had a thought, by conversation and by index among its messages."""

    def next_prompt(
        self, model: str, request: ChatRequest, reply: Reply, last: SlotPrompt, render: Render
    ) -> NextPrompt:
        conversation = conversation_of(request)
        returns_thoughts = self._returns_thoughts(request, conversation)
        if reply.reasoning:
            self._had_thought[conversation, len(request.messages)] = None
            if len(self._had_thought) > REMEMBERED:
                self._had_thought.popitem(last=False)
        thoughts = {reply.reasoning, ""}
        if returns_thoughts is not None:
            thoughts = {reply.reasoning if returns_thoughts else ""}

        async def make() -> SlotPrompt | None:
            """Until we know whether the client returns thoughts, guess only if it makes no
            difference.
            """
            first, *others = [await _beginning(request, reply, each, render) for each in thoughts]
            agree = first and all(other and other.text == first.text for other in others)
            if not first or not agree:
                return None
            return replace(first, **{name: getattr(last, name) for name in INHERITED})

        return NextPrompt(make, lambda tokens: self._on_read(model, tokens))

    def _returns_thoughts(self, request: ChatRequest, conversation: str | None) -> bool | None:
        """Whether the client sent back the latest thought that we gave it. None if we gave none."""
        for index, message in reversed(list(enumerate(request.messages))):
            if isinstance(message, Assistant):
                if message.reasoning or str(message.content).lstrip().startswith("<think>"):
                    return True
                if (conversation, index) in self._had_thought:
                    return False
        return None


async def _beginning(
    request: ChatRequest, reply: Reply, thought: str, render: Render
) -> SlotPrompt | None:
    calls = [ToolCall(call.name, call.arguments, call.id) for call in reply.calls]
    added: list[Message] = [Assistant(reply.text, reasoning=thought, calls=calls)]
    added += [ToolResult(UNKNOWN_TEXT, call_id=call.id) for call in calls] or [User(UNKNOWN_TEXT)]
    try:
        prompt = await render(replace(request, messages=[*request.messages, *added]))
    except GatewayError:
        return None
    if not prompt or (length := prompt.text.find(UNKNOWN_TEXT)) <= 0:
        return None
    return replace(prompt, text=prompt.text[:length], stable=length)
