"""The many ways to write a message, made one: text content, object arguments, linked call ids."""

import json
import re
import secrets
from typing import Any, assert_never

from gateway.chat.messages import (
    Assistant,
    Audio,
    Content,
    File,
    Image,
    Media,
    Message,
    OtherRole,
    Part,
    System,
    TextMessage,
    TextPart,
    ToolCall,
    ToolResult,
    User,
    Video,
)
from gateway.chat.surrogates import without_lone_surrogates

RAW_ARGUMENTS = "invalid_json"
UNKNOWN = "unknown"
NONCE = secrets.token_hex(8)
PLACEHOLDER = re.compile(rf"@{NONCE}:(\d+)@")
LENIENT_JSON = json.JSONDecoder(strict=False)


class Normaliser:
    """Owns one request's media. Each image or sound becomes a numbered placeholder in the text."""

    def __init__(self) -> None:
        self.media: list[Media] = []
        self.repairs: list[str] = []
        self._unanswered: dict[str, str] = {}

    def messages(self, messages: list[Message]) -> list[TextMessage]:
        normal: list[TextMessage] = []
        for position, message in enumerate(messages):
            # Some clients put each of a turn's calls in a message of its own.
            begins_a_turn = not normal or not isinstance(normal[-1], Assistant)
            if isinstance(message, Assistant) and begins_a_turn:
                self._unanswered = {}
            normal.append(self._message(position, message))
        return normal

    def with_media(self, text: str) -> Content:
        """The text, or its parts if it has placeholders."""
        if not self.media or not PLACEHOLDER.search(text):
            return text
        parts: list[Part] = []
        for index, piece in enumerate(PLACEHOLDER.split(text)):
            if index % 2 == 1:
                parts.append(self.media[int(piece)])
            elif piece:
                parts.append(TextPart(piece))
        return parts

    def with_markers(self, prompt: str, marker: str) -> tuple[str, list[Media]]:
        """The prompt with the worker's marker for each placeholder, and its media in that order."""
        if not self.media:
            return prompt, []
        media = [self.media[int(index)] for index in PLACEHOLDER.findall(prompt)]
        return PLACEHOLDER.sub(lambda _: marker, prompt), media

    def _message(self, position: int, sent: Message) -> TextMessage:
        text = sent.content if isinstance(sent.content, str) else self._text(sent.content)
        match sent:
            case Assistant():
                calls = [
                    ToolCall(call.name, self._arguments(call), call.id or f"call_{position}_{i}")
                    for i, call in enumerate(sent.calls)
                ]
                self._unanswered |= {call.id: call.name for call in calls}
                return Assistant(text, sent.extra, sent.reasoning, calls)
            case ToolResult():
                return self._linked(sent, text)
            case User():
                return User(text, sent.extra)
            case System():
                return System(text, sent.extra)
            case OtherRole():
                return OtherRole(text, sent.extra, sent.role)
            case _:
                assert_never(sent)

    def _text(self, parts: list[Part]) -> str:
        pieces = []
        after_text = False
        for part in parts:
            match part:
                case TextPart():
                    if after_text:
                        pieces.append("\n")
                    pieces.append(part.text)
                    after_text = True
                case Image() | Audio():
                    pieces.append(f"@{NONCE}:{len(self.media)}@")
                    self.media.append(part)
                    after_text = False
                case File() | Video():
                    raise AssertionError("with_usable_attachments comes first")
                case _:
                    assert_never(part)
        return "".join(pieces)

    def _arguments(self, call: ToolCall) -> dict[str, Any]:
        sent = call.arguments or {}
        arguments = _parsed(sent) if isinstance(sent, str) else sent
        if isinstance(arguments, dict):
            return arguments
        self.repairs.append("history_arguments")
        return {RAW_ARGUMENTS: sent}

    def _linked(self, result: ToolResult[Content], text: str) -> ToolResult[str]:
        """The result with the id and name of its call."""
        call_id = result.call_id or self._first_unanswered(result.name)
        if call_id in self._unanswered:
            name = self._unanswered.pop(call_id)
            return ToolResult(text, result.extra, call_id, name, answers_a_call=True)
        return ToolResult(text, result.extra, call_id or UNKNOWN, result.name or UNKNOWN)

    def _first_unanswered(self, name: str) -> str:
        for call_id, called in self._unanswered.items():
            if not name or name == called:
                return call_id
        return ""


def _parsed(text: str) -> object:
    try:
        return LENIENT_JSON.decode(without_lone_surrogates(text).strip() or "{}")
    except (ValueError, RecursionError):
        return None
