"""The dialect in which the gateway renders and parses, and the worker only completes text."""

import re
from typing import Any

import msgspec

from gateway.chat.errors import worker_error
from gateway.chat.events import Event, Finish, FinishReason, Logprobs, Repair, Usage
from gateway.chat.request import ChatRequest, Json
from gateway.dialects.families import BY_NAME
from gateway.dialects.generation import Step, broken_stream, with_bias
from gateway.dialects.parse.parser import Expectations, Parser
from gateway.dialects.plan import Plan
from gateway.dialects.stops import Stops
from gateway.dialects.vocabulary import Vocabulary
from gateway.presets.model import Profile

WORD, PATTERN = 1, 2
# The last event would otherwise echo the prompt and the grammar.
RESPONSE_FIELDS = ("content", "stop", "stop_type", "tokens_predicted", "tokens_evaluated", "timings")
THOUGHT_SHARE = 0.75
"""Of the tokens left, the most that a thought may take when JSON or a call has to follow it."""


class Chunk(msgspec.Struct):
    content: str = ""
    tokens: list[int] = []
    stop: bool = False
    stop_type: str = ""
    tokens_predicted: int = 0
    tokens_evaluated: int = 0
    timings: Json | None = None
    completion_probabilities: list[Json] | None = None
    error: Json | None = None


decode_chunk = msgspec.json.Decoder(Chunk).decode


class Rendered:
    def __init__(
        self,
        request: ChatRequest,
        profile: Profile,
        plan: Plan,
        vocabulary: Vocabulary,
        media: list[str],
        context_size: int,
    ) -> None:
        assert plan.family
        self._request, self._profile, self._plan, self._vocabulary = request, profile, plan, vocabulary
        self._family = BY_NAME[plan.family]
        self._media = media
        self._context_size = context_size
        self._forced = bool(plan.grammar and not plan.grammar.triggers)
        self._parser = Parser(self._family, self._expectations())
        self._stops = Stops(request.stop) if request.stop else None
        self._budget = plan.switch.thinking.budget
        self._said: list[tuple[str, int | None]] = []
        self._usage = Usage()
        self._timings: Json = {}
        self._last = Chunk()
        self._done = False
        self.interrupted = False

    def _expectations(self) -> Expectations:
        request = self._request
        return Expectations(
            tools={tool["function"]["name"]: tool["function"].get("parameters") or {} for tool in request.tools},
            allowed={tool["function"]["name"] for tool in request.callable_tools},
            parallel=request.parallel_tool_calls is not False,
            stream_arguments=self._profile.stream_arguments and request.stream,
            lead=self._plan.opening.lead,
            # A grammar lets the model spell a marker out.
            control_tokens=() if self._forced else self._vocabulary.control_markers,
        )

    def next_step(self) -> Step | None:
        if self._done:
            return None
        request = self._request
        self._last, self.interrupted = Chunk(), False
        body = (
            request.fields
            | self._grammar()
            | {
                "prompt": self._prompt(),
                "stream": True,
                "reasoning_format": "none",
                "preserved_tokens": list(self._vocabulary.markers),
                "response_fields": RESPONSE_FIELDS,
            }
        )
        if request.max_tokens is not None:
            body["n_predict"] = request.max_tokens - self._usage.output
        if request.top_logprobs is not None:
            body["n_probs"] = max(request.top_logprobs, 1)
        if self._stops or self._budget or (self._forced and self._parser.in_thought):
            # We may leave before the last event, which has the timings.
            body["timings_per_token"] = True
        if request.tools and request.tool_choice == "none":
            openers = [self._vocabulary.markers.get(opener) for opener in self._family.calls.open]
            body = with_bias(body, [token for token in openers if token is not None], False)
        if request.schema is not None:
            # A grammar takes a control token for its text, which the answer would then lack.
            body = with_bias(body, self._vocabulary.silent, False)
        return Step("/completion", body)

    def _prompt(self) -> Any:
        prompt = self._plan.prompt
        if self._media:
            return {"prompt_string": prompt + "".join(text for text, _ in self._said), "multimodal_data": self._media}
        # Token ids keep the worker's cache, and keep a marker that was spelled out from becoming a control token.
        return [prompt, *(text if token is None else token for text, token in self._said)] if self._said else prompt

    def _grammar(self) -> Json:
        grammar = self._plan.grammar
        if grammar is None or self._parser.in_call:
            return {}
        lazy = {"grammar_lazy": True, "grammar_triggers": self._triggers(grammar.triggers)} if grammar.triggers else {}
        return {"grammar": grammar.text(self._parser.in_thought)} | lazy

    def _triggers(self, texts: tuple[str, ...]) -> list[Json]:
        """A trigger that is one token costs the worker nothing, where a pattern is searched for after every token."""
        openers = self._family.calls.open
        tokens = [token for token in self._vocabulary.markers if any(opener.startswith(token) for opener in openers)]
        rest = [text for text in texts if not any(text.startswith(token) or token.startswith(text) for token in tokens)]
        patterns = [re.sub(r"[\\^$.|?*+()\[\]{}]", r"\\\g<0>", text) for text in rest]
        return [{"type": WORD, "value": token} for token in tokens] + [{"type": PATTERN, "value": p} for p in patterns]

    def read(self, payloads: list[bytes]) -> list[Event]:
        events: list[Event] = []
        for payload in payloads:
            chunk = decode_chunk(payload)
            if chunk.error:
                raise worker_error(chunk.error.get("code", 500), chunk.error)
            events += self._read_chunk(chunk)
            if self.interrupted:
                break
        return events

    def _read_chunk(self, chunk: Chunk) -> list[Event]:
        count = max(chunk.tokens_predicted - self._last.tokens_predicted, 0)
        token = chunk.tokens[0] if chunk.tokens else None
        usage, parser = self._usage, self._parser
        if not usage.prompt:
            self._see_prompt_size(chunk.tokens_evaluated)
        self._last = chunk
        usage.output += count
        if token in self._vocabulary.ends or not (chunk.content or count):
            return []
        # A character that spans tokens arrives with only the last of their ids.
        self._said.append((chunk.content, token if count == 1 else None))
        was_thinking = parser.in_thought
        events = parser.feed(chunk.content, control=token in self._vocabulary.control)
        if was_thinking or parser.in_thought:
            usage.reasoning += count
            if self._budget and usage.reasoning >= self._budget and parser.in_thought and not parser.in_call:
                self.interrupted = not parser.has_calls and self._has_room()
        if chunk.completion_probabilities and self._request.top_logprobs is not None:
            events.append(Logprobs(chunk.completion_probabilities))
        if self._stops:
            events = self._stops.filter(events)
            self.interrupted = self.interrupted or self._stops.hit is not None
        return events

    def _see_prompt_size(self, tokens: int) -> None:
        self._usage.prompt = tokens
        if self._forced:
            room = min(self._request.max_tokens or self._context_size, self._context_size - tokens)
            self._budget = min(self._budget or room, max(int(room * THOUGHT_SHARE), 1))

    def _has_room(self) -> bool:
        usage, limit = self._usage, self._request.max_tokens
        return (limit is None or usage.output < limit) and usage.prompt + usage.output + 32 < self._context_size

    def end_step(self) -> list[Event]:
        if not (self._last.stop or self.interrupted):
            raise broken_stream()
        self._add_timings(self._last.timings or {})
        stopped = self._stops and self._stops.hit
        cut = self._last.stop_type == "limit"
        if not stopped and not cut and self._has_room() and (events := self._go_on()) is not None:
            return events
        self._done = True
        events = [] if stopped else self._parser.finish(cut)
        if self._stops:
            events = self._stops.filter(events, last=True)
        stop = self._stops.hit if self._stops else None
        reason: FinishReason = "length" if cut and not stop else "tool_calls" if self._parser.calls_sent else "stop"
        return [*events, Finish(reason, self._usage, self._timings, stop)]

    def _go_on(self) -> list[Event] | None:
        """Arrange another step if the turn is not over. None means that it is."""
        if self.interrupted:
            message = self._request.fields.get("reasoning_budget_message", self._profile.budget_message)
            return [*self._end_thought(str(message)), Repair("thinking_budget")]
        if self._forced and self._parser.in_thought and not self._parser.has_calls:
            return [*self._end_thought(), Repair("unended_thought")]
        return None

    def _end_thought(self, last_words: str = "") -> list[Event]:
        thought = self._family.thought
        assert thought
        text = last_words.removesuffix(thought.close) + thought.ending
        self._said.append((text, None))
        self._budget = None
        return self._parser.write(text)

    def _add_timings(self, timings: Json) -> None:
        if not self._timings:
            self._timings = timings
            self._usage.cached = max(timings.get("cache_n", 0), 0)
        elif timings:
            count, elapsed = (self._timings[key] + timings[key] for key in ("predicted_n", "predicted_ms"))
            self._timings |= {"predicted_n": count, "predicted_ms": elapsed}
            if count and elapsed:
                self._timings |= {
                    "predicted_per_token_ms": elapsed / count,
                    "predicted_per_second": 1000 * count / elapsed,
                }
