"""Typed messages and tools as the dicts, in OpenAI's shape, that templates and workers read."""

import json
from typing import assert_never

from gateway.chat.messages import (
    Assistant,
    Audio,
    Image,
    Json,
    Media,
    OtherRole,
    System,
    TextMessage,
    TextPart,
    Tool,
    ToolCall,
    ToolResult,
    User,
)
from gateway.prompt.template.traits import Traits


def tool_dict(tool: Tool) -> Json:
    return {"type": "function", "function": tool.definition}


def part_dict(part: TextPart | Media) -> Json:
    match part:
        case TextPart():
            return {"type": "text", "text": part.text}
        case Image():
            return {"type": "image_url", "image_url": {"url": part.source}}
        case Audio():
            sound = {"data": part.source, "format": part.format}
            return {"type": "input_audio", "input_audio": sound}
        case _:
            assert_never(part)


def message_dict(message: TextMessage, *, arguments_as_text: bool) -> Json:
    written: Json
    match message:
        case Assistant():
            written = {"role": "assistant", "content": message.content}
            if message.reasoning:
                written["reasoning_content"] = message.reasoning
            if message.calls:
                written["tool_calls"] = [
                    _call_dict(call, arguments_as_text) for call in message.calls
                ]
        case ToolResult():
            written = {
                "role": "tool",
                "content": message.content,
                "tool_call_id": message.call_id,
                "name": message.name,
            }
        case User():
            written = {"role": "user", "content": message.content}
        case System():
            written = {"role": "system", "content": message.content}
        case OtherRole():
            written = {"role": message.role, "content": message.content}
        case _:
            assert_never(message)
    for key, value in message.extra.items():
        written.setdefault(key, value)
    return written


def for_template(message: TextMessage, traits: Traits) -> Json:
    """The message, with its reasoning and its calls' arguments where one template reads them."""
    written = message_dict(message, arguments_as_text=traits.arguments_as_text)
    if not isinstance(message, Assistant):
        return written
    if traits.null_beside_calls and message.calls:
        return written | {"content": None}
    reasoning, text = message.reasoning, message.content
    if not reasoning:
        return written
    if traits.reasoning_field == "block":
        blocks = [{"type": "thinking", "thinking": reasoning}, {"type": "text", "text": text}]
        return written | {"content": blocks}
    if text and message.calls and not traits.text_beside_reasoning:
        reasoning, text = f"{reasoning}\n\n{text}", ""
    return written | {traits.reasoning_field or "reasoning_content": reasoning, "content": text}


def _call_dict(call: ToolCall, as_text: bool) -> Json:
    arguments = json.dumps(call.arguments, ensure_ascii=False) if as_text else call.arguments
    function = {"name": call.name, "arguments": arguments}
    return {"type": "function", "function": function, "id": call.id}
