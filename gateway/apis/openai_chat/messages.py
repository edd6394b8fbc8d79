"""The messages of an OpenAI chat body, in the many ways that clients write them."""

from typing import Any

from gateway.chat.errors import GatewayError, bad_request
from gateway.chat.messages import (
    Audio,
    Content,
    File,
    Image,
    Json,
    Media,
    Message,
    Part,
    TextPart,
    ToolCall,
    ToolResult,
    Video,
    message_from,
)

REASONING_KEYS = ("reasoning_content", "reasoning", "thinking", "reasoning_text")
REASONING_PARTS = ("thinking", "reasoning", "reasoning_text")
TEXT_PARTS = ("text", "input_text", "output_text", "refusal")
MEDIA_PARTS = ("image_url", "input_audio")
VIDEO_PARTS = ("video_url", "input_video", "video")
NOT_PASSED_ON = frozenset({"role", "content", "tool_calls", *REASONING_KEYS})


def read_message(sent: Json, position: int) -> Message:
    """`sent` has been validated as a `decode.Message`, and still has its other keys."""
    content: Content = sent.get("content") or str(sent.get("refusal") or "")
    thought = ""
    if not isinstance(content, str):
        content, thought = _parts_and_thought(sent["content"], position)
    calls = [_tool_call(call) for call in sent.get("tool_calls") or ()]
    extra = {k: v for k, v in sent.items() if v is not None and k not in NOT_PASSED_ON}
    message = message_from(
        sent["role"],
        content,
        reasoning=_reasoning(sent) or thought,
        calls=calls or _legacy_calls(extra.pop("function_call", None), position),
        call_id=sent.get("tool_call_id") or "",
        tool_name=str(sent.get("tool_name") or sent.get("name") or ""),
        extra=extra,
    )
    if isinstance(message, ToolResult):
        message.extra.pop("tool_name", None)
        message.extra.pop("tool_call_id", None)
    return message


def _parts_and_thought(content: list[Any], position: int) -> tuple[list[Part], str]:
    parts: list[Part] = []
    thoughts = []
    for part in content:
        kind = _kind(part)
        if kind in TEXT_PARTS:
            parts.append(TextPart(_text(part)))
        elif kind in REASONING_PARTS:
            thoughts.append(_thought(part.get(kind) or part.get("text") or "", position))
        elif kind in MEDIA_PARTS:
            parts.append(_media(part))
        elif kind in VIDEO_PARTS:
            parts.append(Video())
        elif kind == "file":
            parts.append(_file(part.get("file")))
        elif kind != "redacted_thinking":
            raise _unusable(kind, position)
    return parts, "\n".join(thoughts)


def _kind(part: object) -> Any:
    if isinstance(part, str):
        return "text"
    return part.get("type") if isinstance(part, dict) else None


def _text(part: str | Json) -> str:
    if isinstance(part, str):
        return part
    return str(part.get("text") or part.get("refusal") or "")


def _thought(thought: object, position: int) -> str:
    """Mistral's clients send a thought as a list of text parts."""
    if not isinstance(thought, list):
        return str(thought)
    for kind in map(_kind, thought):
        if kind not in TEXT_PARTS:
            raise _unusable(kind, position)
    return "\n".join(map(_text, thought))


def _media(part: Json) -> Media:
    sent = part.get(part["type"])
    fields = sent if isinstance(sent, dict) else {"url": sent}
    source = fields.get("data") or fields.get("url")
    if not isinstance(source, str):
        source = ""
    if part["type"] == "image_url":
        return Image(source)
    return Audio(source, str(fields.get("format", "wav")))


def _file(sent: object) -> File:
    fields = sent if isinstance(sent, dict) else {}
    return File(str(fields.get("filename") or ""), str(fields.get("file_data") or ""))


def _unusable(kind: object, position: int) -> GatewayError:
    return bad_request(
        f"A content part of type {kind!r} cannot be used. Send text or an image.",
        f"messages[{position}]",
    )


def _tool_call(sent: Json) -> ToolCall:
    if custom := sent.get("custom"):
        return ToolCall(custom["name"], {"input": custom.get("input") or ""}, sent.get("id") or "")
    return _call(sent["function"], sent.get("id"))


def _call(function: Json, call_id: str | None) -> ToolCall:
    return ToolCall(function["name"], function.get("arguments"), call_id or "")


def _legacy_calls(function: Any, position: int) -> list[ToolCall]:
    if not function:
        return []
    if not isinstance(function, dict) or not isinstance(function.get("name"), str):
        message = "`function_call` must be an object with a `name`."
        raise bad_request(message, f"messages[{position}]")
    return [_call(function, None)]


def _reasoning(sent: Json) -> str:
    for key in REASONING_KEYS:
        text = sent.get(key)
        if text and isinstance(text, str):
            return text
    details = sent.get("reasoning_details")
    if not isinstance(details, list):
        return ""
    texts = [part.get("text") or part.get("summary") for part in details if isinstance(part, dict)]
    return "\n".join(str(text) for text in texts if text)
