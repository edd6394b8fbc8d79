"""Events as OpenAI chat chunks, or as one chat completion."""

import time

import msgspec

from gateway.chat.errors import GatewayError
from gateway.chat.events import (
    CallArguments,
    CallStart,
    Event,
    Finish,
    Logprobs,
    Reasoning,
    Reply,
    Text,
    total_usage,
)
from gateway.chat.request import ChatRequest, Json
from gateway.chat.trace import Trace
from gateway.web.errors import openai_error

dumps = msgspec.json.encode


class ChatEncoder:
    media_type = "text/event-stream"

    def __init__(
        self, request: ChatRequest, trace: Trace, include_usage: bool, reasoning_key: str
    ) -> None:
        self._request = request
        self._trace = trace
        self._include_usage = include_usage
        self._reasoning_key = reasoning_key
        self._choice = 0
        self._calls = 0
        self._head = b""

    def whole(self, replies: list[Reply]) -> Json:
        choices = [self._whole_choice(index, reply) for index, reply in enumerate(replies)]
        return self._envelope("chat.completion") | {"choices": choices} | self._totals()

    def _whole_choice(self, index: int, reply: Reply) -> Json:
        message: Json = {
            "role": "assistant",
            "content": reply.text or (None if reply.calls else ""),
        }
        if reply.reasoning:
            message[self._reasoning_key] = reply.reasoning
        if reply.calls:
            message["tool_calls"] = [
                {
                    "id": call.id,
                    "type": "function",
                    "function": {"name": call.name, "arguments": call.arguments},
                }
                for call in reply.calls
            ]
        logprobs = None if self._request.top_logprobs is None else self._logprobs(reply.logprobs)
        return {
            "index": index,
            "message": message,
            "logprobs": logprobs,
            "finish_reason": reply.finish.reason,
        }

    def start(self) -> bytes:
        self._head = b"data: " + dumps(self._envelope("chat.completion.chunk"))[:-1] + b","
        return self._chunk({"role": "assistant", "content": ""})

    def encode(self, batch: list[Event]) -> bytes:
        return b"".join([self._event(event) for event in batch])

    def _event(self, event: Event) -> bytes:
        if isinstance(event, Text):
            return self._chunk({"content": event.text})
        if isinstance(event, Reasoning):
            return self._chunk({self._reasoning_key: event.text})
        if isinstance(event, CallStart):
            self._calls += 1
            return self._call(
                id=event.id, type="function", function={"name": event.name, "arguments": ""}
            )
        if isinstance(event, CallArguments):
            return self._call(function={"arguments": event.text})
        if isinstance(event, Logprobs):
            return self._chunk({}, logprobs=self._logprobs(event.tokens))
        return self._finish(event) if isinstance(event, Finish) else b""

    def _finish(self, finish: Finish) -> bytes:
        choice = {"index": self._choice, "delta": {}, "finish_reason": finish.reason}
        data = self._frame({"choices": [choice], "timings": finish.timings})
        self._choice, self._calls = self._choice + 1, 0
        more = self._choice < self._request.choices
        return data + self._chunk({"role": "assistant", "content": ""}) if more else data

    def keep_alive(self) -> bytes:
        # A comment with any text in it stalls some clients' parsers.
        return b":\n\n"

    def end(self) -> bytes:
        usage = self._frame({"choices": []} | self._totals()) if self._include_usage else b""
        return usage + b"data: [DONE]\n\n"

    def fail(self, error: GatewayError) -> bytes:
        return b"data: " + dumps(openai_error(error)) + b"\n\n"

    def _call(self, **parts: object) -> bytes:
        return self._chunk({"tool_calls": [{"index": self._calls - 1, **parts}]})

    def _chunk(self, delta: Json, **more: object) -> bytes:
        return self._frame(
            {"choices": [{"index": self._choice, "delta": delta, "finish_reason": None, **more}]}
        )

    def _frame(self, fields: Json) -> bytes:
        return self._head + dumps(fields)[1:] + b"\n\n"

    def _envelope(self, kind: str) -> Json:
        model = self._trace.answering_as(self._request.model)
        return {
            "id": f"chatcmpl-{self._trace.id}",
            "object": kind,
            "created": int(time.time()),
            "model": model,
        }

    def _logprobs(self, tokens: list[Json]) -> Json:
        top = self._request.top_logprobs
        return {
            "content": [
                token | {"top_logprobs": token.get("top_logprobs", [])[:top]} for token in tokens
            ]
        }

    def _totals(self) -> Json:
        usage = total_usage(self._trace.finishes)
        return {
            "usage": {
                "prompt_tokens": usage.prompt,
                "completion_tokens": usage.output,
                "total_tokens": usage.prompt + usage.output,
                "prompt_tokens_details": {"cached_tokens": usage.cached},
                "completion_tokens_details": {"reasoning_tokens": usage.reasoning},
            },
            "timings": self._trace.finishes[0].timings,
        }
