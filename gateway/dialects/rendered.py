"""The dialect in which the gateway renders and parses, and the worker only completes text."""

from gateway.chat.errors import EndedEarly
from gateway.chat.events import Event, Finish, FinishReason, Logprobs, Repair, Usage
from gateway.chat.request import ChatRequest, Json
from gateway.dialects.completion import Chunk, Completion, Transcript, decode_chunk
from gateway.dialects.generation import (
    Step,
    against_ending,
    broken_stream,
    may_lose_grammar,
    refusal_in,
    summed_timings,
)
from gateway.dialects.grammar import Place
from gateway.dialects.parse.parser import Expectations, Parser
from gateway.dialects.stops import Stops
from gateway.families.table import BY_NAME
from gateway.presets.model import Profile

THOUGHT_SHARE = 0.75
"""Of the tokens left, the most that a thought may take when JSON or a call has to follow it."""
CONTEXT_MARGIN = 32


class Rendered:
    """Owns one choice's transcript and parser, and turns them into the next step."""

    def __init__(self, request: ChatRequest, profile: Profile, completion: Completion) -> None:
        plan = completion.plan
        self._request, self._profile, self._completion = request, profile, completion
        self._vocabulary = completion.vocabulary
        self._family = BY_NAME[str(plan.family)]
        self._forced = bool(plan.grammar and not plan.grammar.triggers)
        self._parser = Parser(self._family, self._expectations())
        self._stops = Stops(request.stop) if request.stop else None
        self._budget = plan.switch.thinking.budget
        self._bias: float | None = None
        self._said: Transcript = []
        self._written: set[int] = set()
        """Which pieces of the transcript we put in the model's mouth."""
        self._settled = (0, 0, 0)
        """The transcript's pieces, output and reasoning, when the parser last let something out."""
        self._grammar_lost = False
        self._timings: Json = {}
        self._last = Chunk()
        self._over_budget = False
        self._done = False
        self.usage = Usage()
        self.interrupted = False

    def _expectations(self) -> Expectations:
        request, plan = self._request, self._completion.plan
        # Unmasking and strict tools need a call whole.
        live = (
            self._profile.stream_arguments
            and request.stream
            and not plan.masked
            and not request.strict_tools
        )
        return Expectations(
            tools={tool.name: tool.parameters for tool in request.tools},
            allowed={tool.name for tool in request.callable_tools},
            parallel=request.parallel_tool_calls is not False,
            stream_arguments=live,
            lead=plan.opening.lead,
            json=request.schema is not None,
            # A grammar lets the model spell a marker out.
            control_tokens=() if self._forced else self._vocabulary.control_markers,
        )

    def next_step(self) -> Step | None:
        if self._done:
            return None
        self._last, self.interrupted, self._over_budget = Chunk(), False, False
        body = self._completion.body(self._request, self._said)
        # A grammar starts at its root, so it cannot take over in the middle of a call.
        if not self._parser.in_call and not self._grammar_lost:
            body |= self._completion.grammar(self._place)
        if self._request.max_tokens is not None:
            body["n_predict"] = self._request.max_tokens - self.usage.output
        if self._bias is not None:
            body = against_ending(body, self._vocabulary.ends, self._bias)
            body["n_probs"] = body.get("n_probs") or 1
        if self._stops or self._budget or self._bias or (self._forced and self._parser.in_thought):
            # We may leave before the last event, which has the timings.
            body["timings_per_token"] = True
        return Step("/completion", body)

    @property
    def _place(self) -> Place:
        if self._parser.in_thought:
            return "thought"
        return "answer" if self._said else "start"

    def read(self, payloads: list[bytes]) -> list[Event]:
        events: list[Event] = []
        for payload in payloads:
            chunk = decode_chunk(payload)
            if chunk.error:
                raise refusal_in(chunk.error)
            events += self._read_chunk(chunk)
            if self.interrupted:
                break
        return events

    def _read_chunk(self, chunk: Chunk) -> list[Event]:
        count = max(chunk.tokens_predicted - self._last.tokens_predicted, 0)
        token = chunk.tokens[0] if chunk.tokens else None
        usage, parser = self.usage, self._parser
        if not usage.prompt:
            self._see_prompt_size(chunk.tokens_evaluated)
        self._last = chunk
        usage.output += count
        if token in self._vocabulary.ends or not (chunk.content or count):
            return []
        if self._bias and chunk.likeliest in self._vocabulary.ends and self._may_end_despite_bias():
            self.interrupted = True
            return []
        # A character that spans tokens arrives with only the last of their ids.
        self._said.append((chunk.content, token if count == 1 else None))
        was_thinking = parser.in_thought
        events = parser.feed(chunk.content, control=token in self._vocabulary.control)
        if was_thinking or parser.in_thought:
            usage.reasoning += count
            if self._budget and usage.reasoning >= self._budget and self._unfinished() == "thought":
                self.interrupted = self._over_budget = self._has_room()
        if chunk.completion_probabilities and self._request.top_logprobs is not None:
            events.append(Logprobs(chunk.completion_probabilities))
        if events:
            self._settle()
        if self._stops:
            events = self._stops.filter(events)
            self.interrupted = self.interrupted or self._stops.hit is not None
        return events

    def _may_end_despite_bias(self) -> bool:
        """The bias is to get past an early end, and must not make a finished answer ramble on."""
        unfinished = self._unfinished()
        return not unfinished or (
            self._forced and unfinished == "thought" and self._last.tokens_predicted > 1
        )

    def _unfinished(self) -> str | None:
        parser = self._parser
        if parser.in_call:
            return "call"
        if parser.has_calls:
            return None
        if parser.in_thought:
            return "thought"
        if not parser.has_answer:
            return "empty"
        mid_sentence = (
            self._profile.recover == "sentences" and not self._forced and parser.mid_sentence
        )
        return "sentence" if mid_sentence else None

    def _see_prompt_size(self, tokens: int) -> None:
        self.usage.prompt = tokens
        if self._forced:
            free = self._completion.context_size - tokens
            room = min(self._request.max_tokens or free, free)
            self._budget = min(self._budget or room, max(int(room * THOUGHT_SHARE), 1))

    def _has_room(self) -> bool:
        usage, limit = self.usage, self._request.max_tokens
        fits = usage.prompt + usage.output + CONTEXT_MARGIN < self._completion.context_size
        return fits and (limit is None or usage.output < limit)

    def end_step(self) -> list[Event]:
        if not (self._last.stop or self.interrupted):
            raise broken_stream()
        self._timings = summed_timings(self._timings, self._last.timings or {})
        self.usage.cached = min(max(self._timings.get("cache_n", 0), 0), self.usage.prompt)
        if self._stop_string or self._last.stop_type == "limit" or not self._has_room():
            return self._finish()
        if self._over_budget:
            fields = self._request.fields
            message = fields.get("reasoning_budget_message", self._profile.budget_message)
            return [*self._end_thought(str(message)), Repair("thinking_budget")]
        unfinished = self._unfinished()
        will_not_end_thought = self._owes_answer() and self._bias is not None
        if unfinished and not will_not_end_thought:
            raise EndedEarly(unfinished)
        return self.accept_end()

    def go_on(self, bias: float) -> None:
        self._bias = bias

    def accept_end(self) -> list[Event]:
        if self._owes_answer():
            return [*self._end_thought(), Repair("unended_thought")]
        return self._finish()

    def can_be_taken_up(self, validated: bool) -> bool:
        if self._request.fields.get("grammar"):
            return not self._settled[0]
        return not self._is_inside_grammar() or may_lose_grammar(self._request, validated)

    def take_up(self) -> list[Event]:
        """What the client has not seen is said again, so a held call starts from its opener."""
        length, self.usage.output, self.usage.reasoning = self._settled
        del self._said[length:]
        self._parser = Parser(self._family, self._expectations())
        for index, (text, token) in enumerate(self._said):
            if index in self._written:
                self._parser.write(text)
            else:
                self._parser.feed(text, control=token in self._vocabulary.control)
        self._grammar_lost = self._is_inside_grammar()
        if self._has_room():
            return []
        self._last = Chunk(stop_type="limit")
        return self._finish()

    def move_to(self, completion: Completion) -> None:
        """Another worker has its own marker for media."""
        self._completion = completion

    def _settle(self) -> None:
        self._settled = (len(self._said), self.usage.output, self.usage.reasoning)

    def _is_inside_grammar(self) -> bool:
        return self._forced and bool(self._parser.has_answer or self._parser.calls_sent)

    def _owes_answer(self) -> bool:
        return self._forced and self._unfinished() == "thought"

    @property
    def _stop_string(self) -> str | None:
        return self._stops.hit if self._stops else None

    def _finish(self) -> list[Event]:
        self._done = True
        cut = self._last.stop_type == "limit"
        events = [] if self._stop_string else self._parser.finish(cut)
        if self._stops:
            events = self._stops.filter(events, last=True)
        reason: FinishReason = "stop"
        if cut and not self._stop_string:
            reason = "length"
        elif self._parser.calls_sent:
            reason = "tool_calls"
        return [*events, Finish(reason, self.usage, self._timings, self._stop_string)]

    def _end_thought(self, last_words: str = "") -> list[Event]:
        thought = self._family.thought
        assert thought
        text = last_words.removesuffix(thought.close) + thought.ending
        self._written.add(len(self._said))
        self._said.append((text, None))
        self._settle()
        self._budget = self._bias = None
        return self._parser.write(text)
