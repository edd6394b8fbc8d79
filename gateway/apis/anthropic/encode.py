"""Events as an Anthropic message, streamed or whole."""

from typing import Any, assert_never

from gateway.apis.arguments import arguments_object
from gateway.chat.errors import GatewayError
from gateway.chat.events import (
    Begin,
    CallArguments,
    CallEnd,
    CallStart,
    ClientEvent,
    Finish,
    Logprobs,
    Reasoning,
    Reply,
    Text,
    Usage,
    Verbatim,
)
from gateway.chat.request import Json
from gateway.web.errors import anthropic_error
from gateway.web.sse import named_event

STOP_REASONS = {
    "stop": "end_turn",
    "length": "max_tokens",
    "tool_calls": "tool_use",
    "content_filter": "refusal",
}
# Clients keep a thinking block only if it has a signature. Nothing checks ours.
SIGNATURE = "bGxhbWEtZ2F0ZXdheQ=="


class MessageEncoder:
    media_type = "text/event-stream"

    def __init__(self, model: str, request_id: str) -> None:
        self._model = model
        self._id = f"msg_{request_id}"
        self._index = -1
        self._open: str | None = None
        """The type of the content block that is open."""

    def whole(self, replies: list[Reply]) -> Json:
        (reply,) = replies
        content: list[Json] = []
        if reasoning := reply.reasoning:
            content.append({"type": "thinking", "thinking": reasoning, "signature": SIGNATURE})
        if text := reply.text:
            content.append({"type": "text", "text": text})
        for call in reply.calls:
            arguments = arguments_object(call.arguments)
            content.append(
                {"type": "tool_use", "id": call.id, "name": call.name, "input": arguments}
            )
        return self._message(reply.finish.usage) | {"content": content} | _ending(reply.finish)

    def encode(self, event: ClientEvent) -> bytes:
        match event:
            case Text():
                return self._in_block(type="text", text="") + self._delta(
                    type="text_delta", text=event.text
                )
            case Reasoning():
                opening = self._in_block(type="thinking", thinking="", signature="")
                return opening + self._delta(type="thinking_delta", thinking=event.text)
            case CallStart():
                return self._begin(type="tool_use", id=event.id, name=event.name, input={})
            case CallArguments():
                return self._delta(type="input_json_delta", partial_json=event.text)
            case CallEnd():
                self._open = "whole_call"
                return self._close()
            case Begin():
                self._model = event.other_name or self._model
                message = self._message(Usage(event.prompt_tokens))
                return named_event({"type": "message_start", "message": message})
            case Finish():
                ending = {"delta": _ending(event), "usage": _usage(event.usage)}
                return self._close() + named_event({"type": "message_delta"} | ending)
            case Logprobs() | Verbatim():
                return b""
            case _:
                assert_never(event)

    def heartbeat(self) -> bytes:
        return named_event({"type": "ping"})

    def end(self) -> bytes:
        return named_event({"type": "message_stop"})

    def fail(self, error: GatewayError) -> bytes:
        return named_event(anthropic_error(error))

    def _in_block(self, **block: Any) -> bytes:
        return b"" if self._open == block["type"] else self._begin(**block)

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
        # Clients run a call when its block stops, so the block of a cut-off call is left open.
        if kind in (None, "tool_use"):
            return b""
        signature = (
            self._delta(type="signature_delta", signature=SIGNATURE) if kind == "thinking" else b""
        )
        return signature + named_event({"type": "content_block_stop", "index": self._index})

    def _message(self, usage: Usage) -> Json:
        return {
            "id": self._id,
            "type": "message",
            "role": "assistant",
            "content": [],
            "model": self._model,
            "stop_reason": None,
            "stop_sequence": None,
            "usage": _usage(usage),
        }


def _ending(finish: Finish) -> Json:
    return {"stop_reason": _stop_reason(finish), "stop_sequence": finish.stop_string}


def _stop_reason(finish: Finish) -> str:
    if finish.context_full:
        return "model_context_window_exceeded"
    if finish.stop_string is not None and finish.reason == "stop":
        return "stop_sequence"
    return STOP_REASONS[finish.reason]


def _usage(usage: Usage) -> Json:
    """In this API, `input_tokens` leaves out the cached tokens."""
    return {
        "input_tokens": usage.prompt - usage.cached,
        "cache_read_input_tokens": usage.cached,
        "cache_creation_input_tokens": 0,
        "output_tokens": usage.output,
    }
