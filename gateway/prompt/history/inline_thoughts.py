"""Finds an earlier turn's reasoning where a client left it in the answer."""

from msgspec.structs import replace

from gateway.chat.messages import Assistant, TextMessage


def lift_inline_thought(message: TextMessage, tags: list[tuple[str, str]]) -> TextMessage:
    """A thought that a client kept at the start of an answer becomes that message's reasoning."""
    if not isinstance(message, Assistant):
        return message
    for opener, closer in tags:
        thought, closed, answer = message.content.lstrip().partition(closer)
        if closed and thought.startswith(opener):
            inline = thought.removeprefix(opener).strip("\n")
            distinct = dict.fromkeys([message.reasoning, inline])
            reasoning = "\n".join(filter(None, distinct))
            return replace(message, content=answer.lstrip("\n"), reasoning=reasoning)
    return message
