"""The dialect that leaves rendering and parsing to the worker's own chat route."""

import os
from dataclasses import dataclass
from typing import Any

import msgspec

from gateway.chat.errors import EndedEarly
from gateway.chat.events import (
    Event,
    Finish,
    Logprobs,
    Reasoning,
    Recovery,
    Repair,
    Text,
    Usage,
)
from gateway.chat.request import ChatRequest, Json
from gateway.dialects.forwarded.calls import ForwardedCalls
from gateway.dialects.generation import (
    Step,
    against_ending,
    broken_stream,
    may_lose_grammar,
    refusal_in,
    stops_loops,
    summed_timings,
    with_bias,
)
from gateway.dialects.loops import MOST_EQUAL_CALLS, Limit, LoopWatch, loop_error
from gateway.dialects.room import Room
from gateway.dialects.unread import expected_tools
from gateway.dialects.vocabulary import Vocabulary
from gateway.presets.model import Profile
from gateway.prompt.make import ForwardedPrompt
from gateway.prompt.template.wire import part_dict

GRAMMAR_FIELDS = ("grammar", "response_format")


@dataclass(frozen=True)
class Forwarding:
    """What all steps and choices of one request share."""

    prompt: ForwardedPrompt
    vocabulary: Vocabulary
    context_size: int


def chat_body(request: ChatRequest, prompt: ForwardedPrompt) -> Json:
    messages = [
        message | {"content": list(map(part_dict, content))}
        if isinstance(content := message["content"], list)
        else message
        for message in prompt.messages
    ]
    body = request.fields | prompt.fields | {"messages": messages, "reasoning_format": "deepseek"}
    thinking = prompt.switch.thinking
    # llama-server reads this kwarg itself, whether or not the template does.
    kwargs = (
        {} if thinking.enabled is None else {"enable_thinking": thinking.enabled}
    ) | prompt.switch.kwargs
    optional = {
        "chat_template_kwargs": kwargs or None,
        "thinking_budget_tokens": thinking.budget,
        "max_tokens": request.max_tokens,
        "stop": request.stop or None,
        "n_probs": None if request.top_logprobs is None else max(request.top_logprobs, 1),
    }
    body |= {name: value for name, value in optional.items() if value is not None}
    if request.tools:
        body |= {
            "tool_choice": request.tool_choice,
            "parallel_tool_calls": request.parallel_tool_calls is not False,
        }
    # A stream omits the probabilities of tokens that yield no delta.
    if request.stream or request.top_logprobs is None:
        return body | {"stream": True, "stream_options": {"include_usage": True}}
    return body


class Forwarded:
    """Owns what one choice has said. The chat route continues it from a prefill."""

    def __init__(self, request: ChatRequest, profile: Profile, forwarding: Forwarding) -> None:
        prompt, vocabulary = forwarding.prompt, forwarding.vocabulary
        self._request = request
        self.tools = expected_tools(request)
        self._vocabulary = vocabulary
        self._body = self._first_body(request, prompt)
        if profile.budget_message:
            self._body.setdefault("reasoning_budget_message", profile.budget_message)
        if "grammar" in prompt.fields:
            self._body = with_bias(self._body, vocabulary.silent, False)
        self._messages = self._body["messages"]
        # With a stop string or a prefill, an empty reply may be a whole one.
        self._may_be_empty = bool(request.stop or prompt.opening.answer)
        self._bias: float | None = None
        self._calls = ForwardedCalls(request.parallel_tool_calls is not False)
        self._loops = LoopWatch() if stops_loops(request, profile) else None
        self._loop: str | None = None
        self._thought_went_on = False
        """Whether the second try has thought more than the first."""
        self._thought: list[str] = []
        self._sent_before = ""
        self._text: list[str] = []
        self._answered = False
        self._earlier_output = 0
        """The tokens of the steps before this one. Until a step ends, each delta counts as one."""
        self._prefilled_tokens = 0
        self._written = prompt.opening.answer if prompt.answer_grammar else ""
        """The part of the answer that is in the prompt, from which our grammar goes on."""
        self._prompt = prompt
        self._reason: str | None = None
        self._timings: Json = {}
        self._totals: Json = {}
        self._done = False
        self.usage = Usage()
        self._room = Room(self.usage, request.max_tokens, forwarding.context_size)
        self.interrupted = False

    _first_body = staticmethod(chat_body)

    def next_step(self) -> Step | None:
        if self._loop:
            raise loop_error(self._loop)
        if self._done:
            return None
        self._reason, self._totals = None, {}
        self._earlier_output = self.usage.output
        body = against_ending(self._body, self._vocabulary.ends, self._bias)
        if self._bias is not None:
            body = {"n_probs": 1} | body
        if self._request.max_tokens is not None:
            body["max_tokens"] = self._request.max_tokens - self.usage.output
        return Step("/v1/chat/completions", body, self._written)

    def read(self, payload: bytes) -> list[Event]:
        chunk = self._decode(payload)
        if "error" in chunk:
            raise refusal_in(chunk["error"])
        if "usage" in chunk or "timings" in chunk:
            self._totals |= chunk
        return [event for choice in chunk.get("choices", ()) for event in self._read_choice(choice)]

    def _decode(self, payload: bytes) -> Any:
        return msgspec.json.decode(payload)

    def hurry(self) -> list[Event]:
        return self._calls.hurry()

    def _read_choice(self, choice: Json) -> list[Event]:
        events: list[Event] = []
        delta = choice.get("delta") or choice.get("message") or {}
        if self._bias is not None and self._is_past_its_end(choice, delta):
            self._reason, self.interrupted = "stop", True
            return []
        if any(map(delta.get, ("reasoning_content", "content", "tool_calls"))):
            self.usage.output += 1
        if thought := self._unsent(delta.get("reasoning_content") or ""):
            self._thought_went_on = True
            self._thought.append(thought)
            events.append(Reasoning(thought))
        if text := self._without_leading_breaks(delta.get("content") or ""):
            self._answered = self._answered or not text.isspace()
            self._text.append(text)
            events.append(Text(text))
        equal_before = self._calls.equal.in_a_row
        for position, call in enumerate(delta.get("tool_calls") or ()):
            events += self._calls.read(call.get("index", position), call.get("function", {}))
        if self._loops and self._calls.equal.in_a_row > max(equal_before, 1):
            self._loops = LoopWatch()  # Equal calls have their own limit.
        if choice.get("logprobs") and self._request.top_logprobs is not None:
            events.append(Logprobs(choice["logprobs"]["content"]))
        self._reason = choice.get("finish_reason") or self._reason
        self._leave_any_loop(delta)
        return events

    def _without_leading_breaks(self, text: str) -> str:
        """Some builds pass on the line break with which a template ends its closed thought."""
        is_start = not (self._text or self._prompt.opening.answer)
        return text.lstrip("\n") if is_start and "grammar" not in self._body else text

    def _is_past_its_end(self, choice: Json, delta: Json) -> bool:
        """Whether the bias has made the model go on where it would rightly have ended.

        The chat route gives no probabilities for a call's opener. So where tools are offered, the
        try counts only if the thought was really unfinished, and a call only straight after that.
        """
        if self._request.callable_tools and (delta.get("content") or delta.get("tool_calls")):
            is_a_late_call = delta.get("tool_calls") and self._answered and not self._calls
            if is_a_late_call or not self._thought_went_on:
                return True
        tokens = (choice.get("logprobs") or {}).get("content") or [{}]
        likeliest = (tokens[0].get("top_logprobs") or [{}])[0].get("id")
        return self._answered and likeliest in self._vocabulary.ends

    def _leave_any_loop(self, delta: Json) -> None:
        """The chat route cannot be made to end a thought, so a loop there ends the turn too."""
        calls = (call.get("function", {}) for call in delta.get("tool_calls") or ())
        texts = [delta.get("reasoning_content"), delta.get("content")]
        text = "".join(filter(None, [*texts, *(call.get("arguments") for call in calls)]))
        if not self._loops or self._reason:
            return
        in_thought = bool(delta.get("reasoning_content"))
        limit = Limit.DATA_IN_THOUGHT if in_thought else Limit.ANSWER
        if self._calls.equal.in_a_row > MOST_EQUAL_CALLS:
            self._loop = "call_loop"
        elif self._loops.add(text) and self._loops.sees_loop(limit):
            self._loop = "thought_loop" if in_thought else "loop"
        if self._loop:
            self._reason, self.interrupted = "length", True

    def _unsent(self, thought: str) -> str:
        """The new part of a thought. A second try starts the thought again, and may repeat it."""
        if not self._sent_before:
            return thought
        same = len(os.path.commonprefix([thought, self._sent_before]))  # noqa: RUF071
        differs = same < min(len(thought), len(self._sent_before))
        self._sent_before = "" if differs else self._sent_before[same:]
        return f"\n{thought[same:]}" if differs else thought[same:]

    def end_step(self) -> list[Event]:
        if self._reason is None:
            raise broken_stream()
        counts, usage = self._totals.get("usage") or {}, self.usage
        self._timings = summed_timings(self._timings, self._totals.get("timings") or {})
        usage.prompt = max(counts.get("prompt_tokens", 0) - self._prefilled_tokens, 0)
        usage.cached = min(max(self._timings.get("cache_n", 0), 0), usage.prompt)
        if "completion_tokens" in counts:
            usage.output = self._earlier_output + counts["completion_tokens"]
        # The worker does not count reasoning, and streams it a token at a time.
        usage.reasoning = min(len(self._thought), usage.output)
        unfinished = self._reason == "stop" and not self._answered and not self._calls
        if self._request.callable_tools and not self._thought:
            unfinished = False  # Whatever another try wrote would have to be dropped.
        if self._loop:
            return [*self._calls.finish(was_cut=True), Repair(self._loop)]
        if unfinished and not (self._room.is_at_limit or self._may_be_empty or self.interrupted):
            raise EndedEarly
        return self.accept_end()

    def continue_with(self, bias: float) -> list[Event]:
        self._bias, self._sent_before = bias, "".join(self._thought)
        self._thought_went_on = False
        return [Recovery("thought" if self._thought else "empty")]

    def can_resume(self, validated: bool) -> bool:
        if self._calls.hurried or not self._text:
            return not self._calls.hurried
        has_grammar = bool(self._body.keys() & GRAMMAR_FIELDS)
        return self._prompt.can_prefill and (
            not has_grammar or may_lose_grammar(self._request, validated)
        )

    def resume(self) -> list[Event]:
        """Calls are held until the end, so they start again."""
        self.usage.output -= self._calls.forget()
        if not self._text:
            self._sent_before, self.usage.output = "".join(self._thought), self._earlier_output
            return []
        self._prefilled_tokens = self.usage.output
        self._body = self._with_reply_as_prefill()
        if not self._room.is_at_limit:
            return []
        self._reason = "length"
        return self.accept_end()

    def _with_reply_as_prefill(self) -> Json:
        opening = self._prompt.opening.answer
        messages = self._messages[:-1] if opening else self._messages
        said = {"role": "assistant", "content": opening + "".join(self._text)}
        if self._thought:
            said["reasoning_content"] = "".join(self._thought)
        body = {name: value for name, value in self._body.items() if name not in GRAMMAR_FIELDS}
        if grammar := self._prompt.answer_grammar:
            body["grammar"], self._written = grammar, opening + "".join(self._text)
        return body | {"messages": [*messages, said]}

    def accept_end(self) -> list[Event]:
        self._done = True
        was_cut = self._reason == "length"
        was_filtered = self._reason == "content_filter"
        events = self._calls.finish(was_cut or was_filtered)
        finish = Finish("tool_calls" if self._calls.any_sent else "stop", self.usage, self._timings)
        if was_cut:
            finish.reason = "length"
            finish.context_full = self._room.fills_context and not self._room.is_at_limit
            finish.was_repeating = bool(self._loops and self._loops.sees_loop(Limit.THOUGHT))
        elif was_filtered:
            finish.reason = "content_filter"
        return [*events, finish]
