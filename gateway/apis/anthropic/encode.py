"""Events as an Anthropic message, streamed or whole."""

import json
from typing import Any

from gateway.chat.errors import GatewayError
from gateway.chat.events import (
    CallArguments,
    CallEnd,
    CallStart,
    Event,
    Finish,
    Reasoning,
    Reply,
    Text,
    Usage,
)
from gateway.chat.request import Json
from gateway.chat.trace import Trace
from gateway.web.errors import anthropic_error
from gateway.web.sse import named_event

STOP_REASONS = {"stop": "end_turn", "length": "max_tokens", "tool_calls": "tool_use"}
# Clients keep a thinking block only if it has a signature. Nothing checks ours.
SIGNATURE = "bGxhbWEtZ2F0ZXdheQ=="


class MessageEncoder:
    media_type = "text/event-stream"

    def __init__(self, model: str, trace: Trace) -> None:
        self._model = model
        self._trace = trace
        self._index = -1
        self._open: str | None = None

    def whole(self, reply: Reply) -> Json:
        content: list[Json] = []
        if reply.reasoning:
            content.append(
                {"type": "thinking", "thinking": reply.reasoning, "signature": SIGNATURE}
            )
        if reply.text:
            content.append({"type": "text", "text": reply.text})
        content += [
            {"type": "tool_use", "id": c.id, "name": c.name, "input": _input(c.arguments)}
            for c in reply.calls
        ]
        return self._message(reply.finish.usage) | {"content": content} | _ending(reply.finish)

    def start(self) -> bytes:
        return named_event(
            {"type": "message_start", "message": self._message(Usage(self._trace.usage.prompt))}
        )

    def encode(self, batch: list[Event]) -> bytes:
        return b"".join([self._event(event) for event in batch])

    def _event(self, event: Event) -> bytes:
        if isinstance(event, Text):
            opening = b"" if self._open == "text" else self._begin(type="text", text="")
            return opening + self._delta(type="text_delta", text=event.text)
        if isinstance(event, Reasoning):
            opening = (
                b""
                if self._open == "thinking"
                else self._begin(type="thinking", thinking="", signature="")
            )
            return opening + self._delta(type="thinking_delta", thinking=event.text)
        if isinstance(event, CallStart):
            return self._begin(type="tool_use", id=event.id, name=event.name, input={})
        if isinstance(event, CallArguments):
            return self._delta(type="input_json_delta", partial_json=event.text)
        if isinstance(event, Finish):
            return self._close() + named_event(
                {"type": "message_delta", "delta": _ending(event), "usage": _usage(event.usage)}
            )
        if isinstance(event, CallEnd):
            self._open = "whole_call"
            return self._close()
        return b""

    def keep_alive(self) -> bytes:
        return named_event({"type": "ping"})

    def end(self) -> bytes:
        return named_event({"type": "message_stop"})

    def fail(self, error: GatewayError) -> bytes:
        return named_event(anthropic_error(error))

    def _begin(self, **block: Any) -> bytes:
        closing = self._close()
        self._index, self._open = self._index + 1, block["type"]
        return closing + named_event(
            {"type": "content_block_start", "index": self._index, "content_block": block}
        )

    def _delta(self, **delta: str) -> bytes:
        return named_event({"type": "content_block_delta", "index": self._index, "delta": delta})

    def _close(self) -> bytes:
        kind, self._open = self._open, None
        # Clients run a call when its block stops, so one that was cut off never does.
        if kind in (None, "tool_use"):
            return b""
        signature = (
            self._delta(type="signature_delta", signature=SIGNATURE) if kind == "thinking" else b""
        )
        return signature + named_event({"type": "content_block_stop", "index": self._index})

    def _message(self, usage: Usage) -> Json:
        message = {
            "id": f"msg_{self._trace.id}",
            "type": "message",
            "role": "assistant",
            "content": [],
        }
        return message | {
            "model": self._trace.answering_as(self._model),
            "stop_reason": None,
            "stop_sequence": None,
            "usage": _usage(usage),
        }


def _ending(finish: Finish) -> Json:
    stopped = finish.stop_string is not None and finish.reason == "stop"
    return {
        "stop_reason": "stop_sequence" if stopped else STOP_REASONS[finish.reason],
        "stop_sequence": finish.stop_string,
    }


def _usage(usage: Usage) -> Json:
    """Here the input does not include what was cached."""
    return {
        "input_tokens": usage.prompt - usage.cached,
        "cache_read_input_tokens": usage.cached,
        "cache_creation_input_tokens": 0,
        "output_tokens": usage.output,
    }


def _input(arguments: str) -> Any:
    try:
        return json.loads(arguments)
    except ValueError:
        return {"invalid_json": arguments}
