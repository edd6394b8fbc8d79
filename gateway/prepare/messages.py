"""The many ways in which clients write a message, made one: text content, object arguments, linked call ids."""

import json
import re
from typing import Any

from gateway.chat.errors import bad_request
from gateway.chat.request import Json
from gateway.chat.surrogates import without_lone_surrogates

ROLES = {"developer": "system", "function": "tool", "model": "assistant", "human": "user"}
REASONING_KEYS = ("reasoning_content", "reasoning", "thinking", "reasoning_text")
SET_HERE = (*REASONING_KEYS, "orphan")
REASONING_PARTS = ("thinking", "reasoning", "reasoning_text")
TEXT_PARTS = ("text", "input_text", "output_text", "refusal")
MEDIA_PARTS = ("image_url", "input_audio")
RAW_ARGUMENTS = "invalid_json"


class Normaliser:
    """Each image or sound becomes a numbered placeholder in the text, and its part is kept in `media`."""

    def __init__(self, nonce: str) -> None:
        self.placeholder = re.compile(rf"@{nonce}:(\d+)@")
        self.media: list[Json] = []
        self.repairs: list[str] = []
        self._nonce = nonce
        self._unanswered: dict[str, str] = {}

    def messages(self, messages: list[Json]) -> list[Json]:
        return [self._message(position, message) for position, message in enumerate(messages)]

    def with_media(self, message: Json) -> Json:
        """The message with its placeholders turned back into content parts."""
        pieces = self.placeholder.split(message["content"]) if self.media else []
        parts = [
            self.media[int(piece)] if i % 2 else {"type": "text", "text": piece}
            for i, piece in enumerate(pieces)
            if piece
        ]
        return message | {"content": parts} if len(pieces) > 1 else message

    def _message(self, position: int, sent: Json) -> Json:
        role = ROLES.get(sent["role"], sent["role"])
        message = {
            key: value for key, value in sent.items() if value is not None and key not in SET_HERE
        }
        text, thought = self._content(
            sent.get("content") or str(sent.get("refusal") or ""), position
        )
        message |= {"role": role, "content": text}
        calls = message.pop("tool_calls", None) or _legacy_calls(
            message.pop("function_call", None), position
        )
        if role == "assistant":
            if reasoning := _reasoning(sent) or thought:
                message["reasoning_content"] = reasoning
            if calls:
                message["tool_calls"] = [
                    self._call(call, f"call_{position}_{i}") for i, call in enumerate(calls)
                ]
            self._unanswered = {
                call["id"]: call["function"]["name"] for call in message.get("tool_calls", ())
            }
        elif role == "tool":
            self._link(message)
        return message

    def _content(self, content: Any, position: int) -> tuple[str, str]:
        if isinstance(content, str):
            return content, ""
        texts, thoughts, after_text = [], [], False
        for part in content:
            part = {"type": "text", "text": part} if isinstance(part, str) else part
            kind = part.get("type") if isinstance(part, dict) else None
            if kind in TEXT_PARTS:
                texts.append("\n" * after_text + str(part.get("text") or part.get("refusal") or ""))
                after_text = True
            elif kind in REASONING_PARTS:
                thought = part.get(kind) or part.get("text") or ""
                thoughts.append(
                    self._content(thought, position)[0]
                    if isinstance(thought, list)
                    else str(thought)
                )
            elif kind in MEDIA_PARTS:
                texts.append(f"@{self._nonce}:{len(self.media)}@")
                self.media.append(part)
                after_text = False
            elif kind != "redacted_thinking":
                raise bad_request(
                    f"A content part of type {kind!r} cannot be used. Send text or an image.",
                    f"messages[{position}]",
                )
        return "".join(texts), "\n".join(thoughts)

    def _call(self, call: Json, spare_id: str) -> Json:
        sent = arguments = call["function"].get("arguments") or {}
        if isinstance(sent, str):
            try:
                arguments = json.loads(without_lone_surrogates(sent).strip() or "{}", strict=False)
            except (ValueError, RecursionError):
                arguments = None
        if not isinstance(arguments, dict):
            arguments = {RAW_ARGUMENTS: sent}
            self.repairs.append("history_arguments")
        function = {"name": call["function"].get("name", ""), "arguments": arguments}
        return {"type": "function", "function": function, "id": call.get("id") or spare_id}

    def _link(self, result: Json) -> None:
        """Give a result the id and name of its call. One with no call is marked `orphan`."""
        call_id, name = (
            result.get("tool_call_id"),
            result.pop("tool_name", None) or result.get("name"),
        )
        if not call_id:
            call_id = next(
                (known for known, tool in self._unanswered.items() if name in (None, tool)), None
            )
        if call_id in self._unanswered:
            result |= {"tool_call_id": call_id, "name": self._unanswered.pop(call_id)}
        else:
            result |= {
                "tool_call_id": call_id or "unknown",
                "name": name or "unknown",
                "orphan": True,
            }


def _legacy_calls(function: Any, position: int) -> list[Json]:
    if function and not (isinstance(function, dict) and isinstance(function.get("name"), str)):
        raise bad_request(
            "`function_call` must be an object with a `name`.", f"messages[{position}]"
        )
    return [{"function": function}] if function else []


def _reasoning(message: Json) -> str:
    named = next(
        (text for key in REASONING_KEYS if (text := message.get(key)) and isinstance(text, str)), ""
    )
    details = message.get("reasoning_details")
    parts = (
        [part for part in details if isinstance(part, dict)] if isinstance(details, list) else []
    )
    return named or "\n".join(
        str(text) for part in parts if (text := part.get("text") or part.get("summary"))
    )
