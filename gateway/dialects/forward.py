"""The dialect that leaves rendering and parsing to the worker's own chat route."""

from collections import defaultdict

import msgspec

from gateway.chat.errors import worker_error
from gateway.chat.events import (
    CallArguments,
    CallEnd,
    CallStart,
    Event,
    Finish,
    FinishReason,
    Logprobs,
    Reasoning,
    Repair,
    Text,
    Usage,
)
from gateway.chat.request import ChatRequest, Json
from gateway.dialects.generation import Step, broken_stream
from gateway.dialects.plan import Plan


def chat_body(request: ChatRequest, plan: Plan) -> Json:
    body = request.fields | {"messages": plan.messages, "reasoning_format": "deepseek"}
    thinking = plan.switch.thinking
    # llama-server reads this kwarg itself, whether or not the template does.
    kwargs = ({} if thinking.enabled is None else {"enable_thinking": thinking.enabled}) | plan.switch.kwargs
    optional = {
        "chat_template_kwargs": kwargs or None,
        "thinking_budget_tokens": thinking.budget,
        "max_tokens": request.max_tokens,
        "stop": request.stop or None,
        "n_probs": None if request.top_logprobs is None else max(request.top_logprobs, 1),
    }
    body |= {name: value for name, value in optional.items() if value is not None}
    if request.tools:
        # llama-server treats a named choice as `auto`, so offer that tool alone and require a call.
        tools = [
            tool
            for tool in plan.tools
            if not request.allowed_tools or tool["function"]["name"] in request.allowed_tools
        ]
        body |= {"tools": tools, "tool_choice": request.tool_choice}
        body["parallel_tool_calls"] = request.parallel_tool_calls is not False
    if request.schema is not None:
        body["response_format"] = {"type": "json_schema", "json_schema": {"name": "answer", "schema": request.schema}}
    # A stream omits the probabilities of tokens that yield no delta.
    if request.stream or request.top_logprobs is None:
        return body | {"stream": True, "stream_options": {"include_usage": True}}
    return body


class Forwarded:
    def __init__(self, request: ChatRequest, plan: Plan) -> None:
        self._request = request
        self._plan = plan
        self.interrupted = False
        self._asked = False
        self._calls: defaultdict[int, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
        self._reason: str | None = None
        self._usage: Json = {}
        self._timings: Json = {}

    def next_step(self) -> Step | None:
        if self._asked:
            return None
        self._asked = True
        return Step("/v1/chat/completions", chat_body(self._request, self._plan))

    def read(self, payloads: list[bytes]) -> list[Event]:
        events: list[Event] = []
        for payload in payloads:
            chunk = msgspec.json.decode(payload)
            if "error" in chunk:
                raise worker_error(chunk["error"].get("code", 500), chunk["error"])
            self._usage = chunk.get("usage") or self._usage
            self._timings = chunk.get("timings") or self._timings
            for choice in chunk.get("choices", ()):
                events += self._read_choice(choice)
        return events

    def _read_choice(self, choice: Json) -> list[Event]:
        events: list[Event] = []
        delta = choice.get("delta") or choice.get("message") or {}
        if delta.get("reasoning_content"):
            events.append(Reasoning(delta["reasoning_content"]))
        if delta.get("content"):
            events.append(Text(delta["content"]))
        for position, call in enumerate(delta.get("tool_calls") or ()):
            name, arguments = self._calls[call.get("index", position)]
            name.append(call.get("function", {}).get("name") or "")
            arguments.append(call.get("function", {}).get("arguments") or "")
        if choice.get("logprobs"):
            events.append(Logprobs(choice["logprobs"]["content"]))
        self._reason = choice.get("finish_reason") or self._reason
        return events

    def end_step(self) -> list[Event]:
        if self._reason is None:
            raise broken_stream()
        events: list[Event] = []
        sent = 0
        for name, pieces in self._calls.values():
            arguments = "".join(pieces)
            if self._reason == "length" and not _is_json(arguments):
                events.append(Repair("cut_call"))
            elif sent and self._request.parallel_tool_calls is False:
                events.append(Repair("extra_call"))
            else:
                events += [CallStart("".join(name)), CallArguments(arguments or "{}"), CallEnd()]
                sent += 1
        reason: FinishReason = "length" if self._reason == "length" else "tool_calls" if sent else "stop"
        usage = Usage(
            prompt=self._usage.get("prompt_tokens", 0),
            cached=max(self._timings.get("cache_n", 0), 0),
            output=self._usage.get("completion_tokens", 0),
        )
        return [*events, Finish(reason, usage, self._timings)]


def _is_json(text: str) -> bool:
    try:
        msgspec.json.decode(text)
    except msgspec.DecodeError:
        return False
    return True
