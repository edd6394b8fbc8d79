"""Events as an Anthropic message, streamed or whole."""

import json
from typing import Any, assert_never

from gateway.apis.anthropic.search import content_of
from gateway.apis.arguments import arguments_object
from gateway.chat.errors import GatewayError
from gateway.chat.events import (
    Begin,
    CallArguments,
    CallEnd,
    CallStart,
    ClientEvent,
    Event,
    Finish,
    Logprobs,
    Reasoning,
    Reply,
    SearchEnd,
    SearchStart,
    Text,
    Usage,
    Verbatim,
)
from gateway.chat.request import Json
from gateway.chat.search import Search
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
        self._search_id = ""
        self._searches = 0
        """How many searches have succeeded."""

    def whole(self, replies: list[Reply]) -> Json:
        (reply,) = replies
        content: list[Json] = []
        events: list[ClientEvent | Event] = []
        for event in reply.events:
            if isinstance(event, SearchStart):
                content += [*_blocks(Reply(events, reply.finish)), self._search_call(event)]
                events = []
            elif isinstance(event, SearchEnd):
                content.append(self._search_result(event.search))
            else:
                events.append(event)
        content += _blocks(Reply(events, reply.finish))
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
            case SearchStart():
                call = self._search_call(event)
                opening = self._begin(**call | {"input": {}})
                query = self._delta(type="input_json_delta", partial_json=json.dumps(call["input"]))
                return opening + query + self._close()
            case SearchEnd():
                return self._begin(**self._search_result(event.search)) + self._close()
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
                ending = {"delta": _ending(event), "usage": self._usage(event.usage)}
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

    def _search_call(self, start: SearchStart) -> Json:
        self._search_id = f"srvtoolu_{start.id.removeprefix('call_')}"
        call = {"type": "server_tool_use", "id": self._search_id, "name": start.name}
        return call | {"input": {"query": start.query}}

    def _search_result(self, search: Search) -> Json:
        self._searches += not search.failure
        result = {"type": "web_search_tool_result", "tool_use_id": self._search_id}
        return result | {"content": content_of(search)}

    def _usage(self, usage: Usage) -> Json:
        counts = {"web_search_requests": self._searches, "web_fetch_requests": 0}
        return _tokens(usage) | ({"server_tool_use": counts} if self._search_id else {})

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
            "usage": self._usage(usage),
        }


def _blocks(reply: Reply) -> list[Json]:
    blocks: list[Json] = []
    if reasoning := reply.reasoning:
        blocks.append({"type": "thinking", "thinking": reasoning, "signature": SIGNATURE})
    if text := reply.text:
        blocks.append({"type": "text", "text": text})
    for call in reply.calls:
        arguments = arguments_object(call.arguments)
        blocks.append({"type": "tool_use", "id": call.id, "name": call.name, "input": arguments})
    return blocks


def _ending(finish: Finish) -> Json:
    return {"stop_reason": _stop_reason(finish), "stop_sequence": finish.stop_string}


def _stop_reason(finish: Finish) -> str:
    if finish.context_full:
        return "model_context_window_exceeded"
    if finish.stop_string is not None and finish.reason == "stop":
        return "stop_sequence"
    return STOP_REASONS[finish.reason]


def _tokens(usage: Usage) -> Json:
    """In this API, `input_tokens` leaves out the cached tokens."""
    return {
        "input_tokens": usage.prompt - usage.cached,
        "cache_read_input_tokens": usage.cached,
        "cache_creation_input_tokens": 0,
        "output_tokens": usage.output,
    }
