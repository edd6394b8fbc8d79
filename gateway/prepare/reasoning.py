"""Puts an earlier turn's reasoning, and its calls' arguments, where one template reads them."""

import json

from gateway.chat.request import Json
from gateway.prepare.traits import Traits


def lift_inline_thought(message: Json, tags: list[tuple[str, str]]) -> Json:
    """A thought that a client kept at the start of an answer becomes that message's reasoning."""
    if message["role"] == "assistant":
        for opener, closer in tags:
            thought, closed, answer = message["content"].lstrip().partition(closer)
            if closed and thought.startswith(opener):
                thoughts = dict.fromkeys(
                    [message.get("reasoning_content", ""), thought[len(opener) :].strip("\n")]
                )
                reasoning = "\n".join(filter(None, thoughts))
                return (
                    message
                    | {"content": answer.lstrip("\n")}
                    | ({"reasoning_content": reasoning} if reasoning else {})
                )
    return message


def arguments_as_text(message: Json) -> Json:
    if "tool_calls" not in message:
        return message
    calls = [
        call
        | {
            "function": call["function"]
            | {"arguments": json.dumps(call["function"]["arguments"], ensure_ascii=False)}
        }
        for call in message["tool_calls"]
    ]
    return message | {"tool_calls": calls}


def for_template(message: Json, traits: Traits) -> Json:
    if traits.arguments_as_text:
        message = arguments_as_text(message)
    reasoning, text = message.get("reasoning_content"), message["content"]
    if traits.null_beside_calls and "tool_calls" in message:
        return message | {"content": None}
    if not reasoning:
        return message
    if traits.reasoning_field == "block":
        return message | {
            "content": [{"type": "thinking", "thinking": reasoning}, {"type": "text", "text": text}]
        }
    if text and "tool_calls" in message and not traits.text_beside_reasoning:
        reasoning, text = f"{reasoning}\n\n{text}", ""
    return message | {traits.reasoning_field or "reasoning_content": reasoning, "content": text}
