"""Events as Ollama's lines of JSON, or as one answer."""

import time
from datetime import UTC, datetime

import msgspec

from gateway.chat.errors import GatewayError
from gateway.chat.events import (
    Call,
    CallArguments,
    CallEnd,
    CallStart,
    Event,
    Finish,
    Logprobs,
    Reasoning,
    Reply,
    Text,
    whole_calls,
)
from gateway.chat.request import Json
from gateway.chat.trace import Trace


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def durations(trace: Trace) -> Json:
    seconds = {
        "total_duration": time.monotonic() - trace.began,
        "load_duration": trace.queue_seconds or 0,
    }
    return {name: int(value * 1e9) for name, value in seconds.items()}


class OllamaEncoder:
    media_type = "application/x-ndjson"

    def __init__(
        self, asked: str, trace: Trace, chat: bool, top_logprobs: int | None = None
    ) -> None:
        self._asked = asked
        self._trace = trace
        self._chat = chat
        self._top_logprobs = top_logprobs
        self._open_call: list[Event] = []
        self._calls = 0
        self._last = b""

    def whole(self, reply: Reply) -> Json:
        chunk = self._chunk(reply.text, reply.reasoning, reply.calls)
        return chunk | self._logprobs(reply.logprobs) | self._totals(reply.finish)

    def empty(self, reason: str) -> Json:
        return self._chunk() | {"done": True, "done_reason": reason}

    def start(self) -> bytes:
        return b""

    def encode(self, batch: list[Event]) -> bytes:
        return b"".join([_line(chunk) for event in batch if (chunk := self._event(event))])

    def _event(self, event: Event) -> Json | None:
        if isinstance(event, Text):
            return self._chunk(event.text)
        if isinstance(event, Reasoning):
            return self._chunk(thinking=event.text)
        if isinstance(event, Logprobs):
            return self._chunk() | self._logprobs(event.tokens)
        if isinstance(event, CallStart):
            self._open_call = [event]
        elif isinstance(event, CallArguments):
            self._open_call.append(event)
        elif isinstance(event, CallEnd):
            return self._chunk(calls=whole_calls([*self._open_call, event]))
        elif isinstance(event, Finish):
            # Clients hang up at `done`, so it waits until the request has been accounted for.
            self._last = _line(self._chunk() | self._totals(event))
        return None

    def keep_alive(self) -> bytes:
        # A blank line breaks most clients.
        return _line(self._chunk())

    def end(self) -> bytes:
        return self._last

    def fail(self, error: GatewayError) -> bytes:
        return _line({"error": error.message} | error.details)

    def _chunk(self, text: str = "", thinking: str = "", calls: list[Call] | None = None) -> Json:
        said: Json = {"thinking": thinking} if thinking else {}
        if calls:
            said["tool_calls"] = [self._call(call) for call in calls]
        said = (
            {"message": {"role": "assistant", "content": text} | said}
            if self._chat
            else {"response": text} | said
        )
        head = {
            "model": self._trace.answering_as(self._asked),
            "created_at": timestamp(time.time()),
        }
        return head | said | {"done": False}

    def _call(self, call: Call) -> Json:
        try:
            arguments = msgspec.json.decode(call.arguments or "{}", type=dict)
        except msgspec.DecodeError:
            arguments = {"invalid_json": call.arguments}
        self._calls += 1
        return {
            "id": call.id,
            "function": {"index": self._calls - 1, "name": call.name, "arguments": arguments},
        }

    def _logprobs(self, tokens: list[Json]) -> Json:
        top = self._top_logprobs
        trimmed = [
            token | {"top_logprobs": token.get("top_logprobs", [])[:top]} for token in tokens
        ]
        return {"logprobs": trimmed} if trimmed else {}

    def _totals(self, finish: Finish) -> Json:
        return {
            "done": True,
            "done_reason": "length" if finish.reason == "length" else "stop",
            **durations(self._trace),
            "prompt_eval_count": finish.usage.prompt,
            "prompt_eval_duration": int((finish.timings.get("prompt_ms") or 0) * 1e6),
            "eval_count": finish.usage.output,
            "eval_duration": int((finish.timings.get("predicted_ms") or 0) * 1e6),
        }


def _line(chunk: Json) -> bytes:
    return msgspec.json.encode(chunk) + b"\n"
