"""Events as Ollama's lines of JSON, or as one answer."""

import time
from datetime import UTC, datetime
from typing import assert_never

import msgspec

from gateway.apis.arguments import arguments_object
from gateway.apis.ollama.context import Said, packed
from gateway.apis.openai_chat.encode import with_top_logprobs
from gateway.chat.errors import GatewayError
from gateway.chat.events import (
    Begin,
    Call,
    CallArguments,
    CallEnd,
    CallStart,
    ClientEvent,
    Event,
    Finish,
    Logprobs,
    Reasoning,
    Reply,
    Text,
    Verbatim,
    whole_calls,
)
from gateway.chat.request import Json
from gateway.web.errors import ollama_error


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def durations(began: float, queue_seconds: float) -> Json:
    seconds = {"total_duration": time.monotonic() - began, "load_duration": queue_seconds}
    return {name: int(value * 1e9) for name, value in seconds.items()}


class OllamaEncoder:
    media_type = "application/x-ndjson"

    def __init__(
        self,
        model: str,
        began: float,
        chat: bool,
        top_logprobs: int | None,
        conversation: list[Said] | None = None,
    ) -> None:
        """With `conversation`, the last chunk has the `context` that continues it."""
        self._conversation = conversation
        self._said: list[ClientEvent | Event] = []
        self._model = model
        self._began = began
        self._chat = chat
        self._top_logprobs = top_logprobs
        self._queue_seconds = 0.0
        self._open_call: list[ClientEvent] = []
        self._calls = 0
        self._last = b""

    def whole(self, replies: list[Reply]) -> Json:
        (reply,) = replies
        chunk = self._chunk(reply.text, reply.reasoning, reply.calls)
        return (
            chunk
            | self._logprobs(reply.logprobs)
            | self._totals(reply.finish)
            | self._context(reply)
        )

    def empty(self, reason: str, model: str) -> Json:
        return self._chunk() | {"model": model, "done": True, "done_reason": reason}

    def encode(self, event: ClientEvent) -> bytes:
        if self._conversation and isinstance(event, Text | Reasoning):
            self._said.append(event)
        match event:
            case Text():
                return json_line(self._chunk(event.text))
            case Reasoning():
                return json_line(self._chunk(thinking=event.text))
            case Logprobs():
                return json_line(self._chunk() | self._logprobs(event.tokens))
            case CallStart():
                self._open_call = [event]
            case CallArguments():
                self._open_call.append(event)
            case CallEnd():
                return json_line(self._chunk(calls=whole_calls([*self._open_call, event])))
            case Begin():
                self._model = event.other_name or self._model
                self._queue_seconds = event.queue_seconds
            case Finish():
                # Clients hang up at `done`, so `end` sends it, after the key has been charged.
                context = self._context(Reply(self._said, event))
                self._last = json_line(self._chunk() | self._totals(event) | context)
            case Verbatim():
                pass
            case _:
                assert_never(event)
        return b""

    def heartbeat(self) -> bytes:
        # A blank line breaks most clients.
        return json_line(self._chunk())

    def end(self) -> bytes:
        return self._last

    def fail(self, error: GatewayError) -> bytes:
        return json_line(ollama_error(error))

    def _chunk(self, text: str = "", thinking: str = "", calls: list[Call] | None = None) -> Json:
        content: Json = {"thinking": thinking} if thinking else {}
        if calls:
            content["tool_calls"] = [self._call(call) for call in calls]
        if self._chat:
            content = {"message": {"role": "assistant", "content": text} | content}
        else:
            content = {"response": text} | content
        head = {"model": self._model, "created_at": timestamp(time.time())}
        return head | content | {"done": False}

    def _call(self, call: Call) -> Json:
        arguments = arguments_object(call.arguments)
        self._calls += 1
        return {
            "id": call.id,
            "function": {"index": self._calls - 1, "name": call.name, "arguments": arguments},
        }

    def _logprobs(self, tokens: list[Json]) -> Json:
        return {"logprobs": with_top_logprobs(tokens, self._top_logprobs)} if tokens else {}

    def _context(self, reply: Reply) -> Json:
        if not self._conversation:
            return {}
        said = Said("assistant", reply.text, reply.reasoning)
        return {"context": packed([*self._conversation, said])}

    def _totals(self, finish: Finish) -> Json:
        return {
            "done": True,
            "done_reason": "length" if finish.reason == "length" else "stop",
            **durations(self._began, self._queue_seconds),
            "prompt_eval_count": finish.usage.prompt,
            "prompt_eval_duration": int((finish.timings.get("prompt_ms") or 0) * 1e6),
            "eval_count": finish.usage.output,
            "eval_duration": int((finish.timings.get("predicted_ms") or 0) * 1e6),
        }


def json_line(chunk: Json) -> bytes:
    return msgspec.json.encode(chunk) + b"\n"
