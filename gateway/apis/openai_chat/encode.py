"""Events as OpenAI chat chunks, or as one chat completion."""

import time
from typing import assert_never

from gateway.apis.custom_tools import free_text
from gateway.chat.errors import GatewayError
from gateway.chat.events import (
    Begin,
    Call,
    CallArguments,
    CallEnd,
    CallStart,
    ClientEvent,
    Finish,
    Logprobs,
    Reasoning,
    Reply,
    Text,
    Verbatim,
    total_usage,
    whole_calls,
)
from gateway.chat.request import ChatRequest, Json
from gateway.web.errors import openai_error
from gateway.web.sse import COMMENT, DONE, data_event

OPENING = {"role": "assistant", "content": ""}


class ChatEncoder:
    media_type = "text/event-stream"

    def __init__(self, request: ChatRequest, request_id: str, include_usage: bool) -> None:
        self._request = request
        self._id = f"chatcmpl-{request_id}"
        self._model, self._created = request.model, int(time.time())
        self._include_usage = include_usage
        self._finishes: list[Finish] = []
        self._calls = 0
        self._custom_tools = {tool.name for tool in request.tools if tool.is_custom}
        self._custom_call: list[ClientEvent] = []
        """Its text lies inside JSON, so it is sent once it is whole."""

    def encode(self, event: ClientEvent) -> bytes:
        match event:
            case Text():
                return self._chunk({"content": event.text})
            case Reasoning():
                return self._chunk({self._reasoning_key: event.text})
            case CallStart() if event.name in self._custom_tools:
                self._custom_call = [event]
                return b""
            case CallArguments() | CallEnd() if self._custom_call:
                return self._custom_call_goes_on(event)
            case CallStart():
                self._calls += 1
                function = {"name": event.name, "arguments": ""}
                return self._call(id=event.id, type="function", function=function)
            case CallArguments():
                return self._call(function={"arguments": event.text})
            case Logprobs():
                return self._chunk({}, logprobs=self._logprobs(event.tokens))
            case Begin():
                return self._begin(event)
            case Finish():
                return self._finish(event)
            case CallEnd() | Verbatim():
                return b""
            case _:
                assert_never(event)

    def heartbeat(self) -> bytes:
        return COMMENT

    def progress(self, report: Json) -> bytes:
        choice = {"index": len(self._finishes), "delta": {}, "finish_reason": None}
        return self._frame({"choices": [choice], "prompt_progress": report})

    def end(self) -> bytes:
        if not self._include_usage:
            return DONE
        return self._frame({"choices": []} | totals(self._finishes, with_reasoning=True)) + DONE

    def fail(self, error: GatewayError) -> bytes:
        return data_event(openai_error(error))

    def whole(self, replies: list[Reply]) -> Json:
        choices = [self._whole_choice(index, reply) for index, reply in enumerate(replies)]
        counts = totals([reply.finish for reply in replies], with_reasoning=True)
        return self._envelope("chat.completion") | {"choices": choices} | counts

    def _whole_choice(self, index: int, reply: Reply) -> Json:
        message: Json = {"role": "assistant", "content": reply.text}
        if reasoning := reply.reasoning:
            message[self._reasoning_key] = reasoning
        if calls := reply.calls:
            message["content"] = message["content"] or None
            message["tool_calls"] = [self._whole_call(call) for call in calls]
        logprobs = None if self._request.top_logprobs is None else self._logprobs(reply.logprobs)
        reason = reply.finish.reason
        return {"index": index, "message": message, "logprobs": logprobs, "finish_reason": reason}

    def _whole_call(self, call: Call) -> Json:
        if call.name in self._custom_tools:
            custom = {"name": call.name, "input": free_text(call.arguments)}
            return {"id": call.id, "type": "custom", "custom": custom}
        function = {"name": call.name, "arguments": call.arguments}
        return {"id": call.id, "type": "function", "function": function}

    def _custom_call_goes_on(self, event: CallArguments | CallEnd) -> bytes:
        self._custom_call.append(event)
        if isinstance(event, CallArguments):
            return b""
        (call,) = whole_calls(self._custom_call)
        self._custom_call = []
        self._calls += 1
        return self._call(**self._whole_call(call))

    def _begin(self, begin: Begin) -> bytes:
        self._model = begin.other_name or self._request.model
        self._reasoning_key = begin.reasoning_format
        return self._chunk(OPENING)

    def _finish(self, finish: Finish) -> bytes:
        choice = {"index": len(self._finishes), "delta": {}, "finish_reason": finish.reason}
        data = self._frame({"choices": [choice], "timings": finish.timings})
        self._finishes.append(finish)
        self._calls, self._custom_call = 0, []
        if len(self._finishes) < self._request.choices:
            return data + self._chunk(OPENING)
        return data

    def _call(self, **parts: object) -> bytes:
        return self._chunk({"tool_calls": [{"index": self._calls - 1, **parts}]})

    def _chunk(self, delta: Json, **more: object) -> bytes:
        choice = {"index": len(self._finishes), "delta": delta, "finish_reason": None, **more}
        return self._frame({"choices": [choice]})

    def _frame(self, fields: Json) -> bytes:
        return data_event(self._envelope("chat.completion.chunk") | fields)

    def _envelope(self, kind: str) -> Json:
        return {"id": self._id, "object": kind, "created": self._created, "model": self._model}

    def _logprobs(self, tokens: list[Json]) -> Json:
        return {"content": with_top_logprobs(tokens, self._request.top_logprobs)}


def with_top_logprobs(tokens: list[Json], top: int | None) -> list[Json]:
    """Cuts each token's alternatives to `top`, since the worker always gives at least one."""
    return [token | {"top_logprobs": token.get("top_logprobs", [])[:top]} for token in tokens]


def totals(finishes: list[Finish], with_reasoning: bool) -> Json:
    usage = total_usage(finishes)
    counts = {
        "prompt_tokens": usage.prompt,
        "completion_tokens": usage.output,
        "total_tokens": usage.prompt + usage.output,
        "prompt_tokens_details": {"cached_tokens": usage.cached},
    }
    if with_reasoning:
        counts["completion_tokens_details"] = {"reasoning_tokens": usage.reasoning}
    return {"usage": counts, "timings": finishes[0].timings}
