"""The dialect in which the gateway renders and parses, and the worker only completes text."""

from gateway.chat.errors import EndedEarly
from gateway.chat.events import Event, Finish, FinishReason, Logprobs, Repair, Text, Usage
from gateway.chat.request import ChatRequest, Json
from gateway.dialects.completion import Chunk, Completion, decode_chunk
from gateway.dialects.generation import (
    CONTEXT_MARGIN,
    Step,
    against_ending,
    broken_stream,
    may_lose_grammar,
    refusal_in,
    stops_loops,
    summed_timings,
    with_bias,
)
from gateway.dialects.grammar import Place
from gateway.dialects.loops import LoopWatch, Span
from gateway.dialects.parse.parser import Expectations, Parser
from gateway.dialects.reading import Reading
from gateway.dialects.stops import Stops
from gateway.dialects.unfinished import unfinished
from gateway.dialects.unread import expected_tools
from gateway.families.table import BY_NAME
from gateway.presets.model import Profile

THOUGHT_SHARE = 0.75
"""Of the tokens left, the most that a thought may take when JSON or a call has to follow it."""


class Rendered:
    """Owns one choice's reading, and turns it into the next step."""

    def __init__(self, request: ChatRequest, profile: Profile, completion: Completion) -> None:
        plan = completion.plan
        self._request, self._profile, self._completion = request, profile, completion
        self._vocabulary = completion.vocabulary
        self._family = BY_NAME[str(plan.family)]
        self._forced = bool(plan.grammar and not plan.grammar.triggers)
        self.usage = Usage()
        self.tools = expected_tools(request)
        self._reading = Reading(self._family, self._expectations(), self._vocabulary, self.usage)
        self._stops = Stops(request.stop) if request.stop else None
        self._loops = LoopWatch() if stops_loops(request, profile) else None
        self._budget = plan.switch.thinking.budget
        self._bias: float | None = None
        self._ends = set(self._vocabulary.ends)
        self._thoughts_ended = 0
        self._redirected = False
        self._grammar_lost = False
        self._timings: Json = {}
        self._done = False
        self._begin_step()

    def _begin_step(self) -> None:
        self._last = Chunk()
        self._doubtful_token: int | None = None
        """A control token that the worker did not print. It was an end token if the step ends."""
        self._cut_for: str | None = None
        """The kind of repair for which we left the step."""
        self.interrupted = False

    @property
    def _parser(self) -> Parser:
        return self._reading.parser

    def _expectations(self) -> Expectations:
        request = self._request
        return Expectations(
            tools={tool.name: tool.parameters for tool in request.tools},
            allowed={tool.name for tool in request.callable_tools},
            parallel=request.parallel_tool_calls is not False,
            stream_arguments=(
                self._profile.stream_arguments and request.stream and not request.strict_tools
            ),
            stop_loops=self._profile.stop_loops,
            lead=self._completion.plan.opening.lead,
            json=request.schema is not None,
            # A grammar lets the model spell a marker out.
            control_tokens=() if self._forced else self._vocabulary.control_markers,
        )

    def next_step(self) -> Step | None:
        if self._done:
            return None
        self._begin_step()
        body = self._completion.body(self._request, self._reading.said)
        # A grammar starts at its root, so it cannot take over in the middle of a call.
        if not self._grammar_lost and (self._parser.in_thought or not self._parser.in_call):
            body |= self._completion.grammar(self._place)
        if self._request.max_tokens is not None:
            body["n_predict"] = self._request.max_tokens - self.usage.output
        if self._bias is not None:
            body = against_ending(body, self._ends, self._bias)
            body["n_probs"] = body.get("n_probs") or 1
        if self._thoughts_ended > 1 and self._family.thought and not self._family.answer_open:
            body = with_bias(body, self._vocabulary.ids_of(self._family.thought.openers), False)
        if self._stops or self._budget or self._bias or (self._forced and self._parser.in_thought):
            # We may leave before the last event, which has the timings.
            body["timings_per_token"] = True
        return Step("/completion", body)

    @property
    def _place(self) -> Place:
        if self._parser.in_thought:
            return "thought"
        return "answer" if self._reading.said else "start"

    def read(self, payload: bytes) -> list[Event]:
        chunk = decode_chunk(payload)
        if chunk.error:
            raise refusal_in(chunk.error)
        return self._read_chunk(chunk)

    def hurry(self) -> list[Event]:
        return self._past_stops(self._reading.hurry()) if self._parser.in_call else []

    def _read_chunk(self, chunk: Chunk) -> list[Event]:
        count = max(chunk.tokens_predicted - self._last.tokens_predicted, 0)
        # A character that spans tokens arrives with only the last of their ids.
        token = chunk.tokens[0] if chunk.tokens else None
        if not self.usage.prompt:
            self._see_prompt_size(chunk.tokens_evaluated)
        events = self._settle_doubt(chunk)
        self._last = chunk
        self.usage.output += count
        if token in self._ends or not (chunk.content or count):
            return events
        if self._bias and self._outlives_its_bias(chunk):
            self.interrupted = True
        elif not chunk.content and token in self._vocabulary.control:
            self._doubtful_token = token
        else:
            events += self._hear(chunk.content, token if count == 1 else None, count)
            if chunk.completion_probabilities and self._request.top_logprobs is not None:
                events.append(Logprobs(chunk.completion_probabilities))
        return events

    def _settle_doubt(self, following: Chunk) -> list[Event]:
        token, self._doubtful_token = self._doubtful_token, None
        if token is None:
            return []
        if (
            following.stop_type == "eos"
            and following.tokens_predicted == self._last.tokens_predicted
        ):
            self._ends.add(token)  # Without its GGUF, we do not know all of a model's end tokens.
            return []
        return self._hear(self._vocabulary.control[token], token, 1)

    def _outlives_its_bias(self, chunk: Chunk) -> bool:
        """The bias is to get past an early end, and must not make a finished answer ramble on."""
        left = self._unfinished()
        if chunk.likeliest in self._ends:
            return not left or (self._forced and left == "thought" and chunk.tokens_predicted > 1)
        if chunk.likeliest is None and not left and not self._forced:
            # With a draft model, we are not told when it would have ended. It goes on unbiased.
            self._bias, self._cut_for = None, "unbiased"
            self.usage.output -= 1
            return True
        return False

    def _hear(self, text: str, token: int | None, count: int) -> list[Event]:
        parser = self._parser
        was_thinking, mentions, repeats = parser.in_thought, parser.mentions, parser.repeats_held
        if was_thinking:
            self.usage.reasoning += count
        events = self._reading.hear(text, token)
        if parser.in_thought and not was_thinking:
            self.usage.reasoning += count
        if self._loops and parser.repeats_held > repeats:
            self._loops = LoopWatch()  # Equal calls have their own rule.
        if self._loops and self._loops.hear(text) and self._loops.sees_loop(self._loop_span):
            self._cut_for = "thought_loop" if self._unfinished() == "thought" else "loop"
        elif self._is_over_budget():
            self._cut_for = "thinking_budget"
        elif parser.mentions > mentions and self._is_held_by_grammar():
            self._cut_for = "mention"
        events = self._past_stops(events)
        self.interrupted = bool(self._cut_for or parser.ended or self._stop_string)
        return events

    def _past_stops(self, events: list[Event]) -> list[Event]:
        return self._stops.filter(events) if self._stops else events

    @property
    def _loop_span(self) -> Span:
        if self._parser.in_call or self._parser.in_code:
            return Span.DATA
        return Span.THOUGHT if self._parser.in_thought else Span.PROSE

    def _is_over_budget(self) -> bool:
        spent = self._budget is not None and 0 < self._budget <= self.usage.reasoning
        return spent and self._unfinished() == "thought" and self._has_room()

    def _is_held_by_grammar(self) -> bool:
        """A new step, with the marker in its prompt, frees the model from what would follow it."""
        has_grammar = self._completion.plan.grammar is not None
        return has_grammar and (self._parser.in_thought or not self._forced) and self._has_room()

    def _unfinished(self) -> str | None:
        return unfinished(self._parser, self._request, self._profile.recover, self._forced)

    def _see_prompt_size(self, tokens: int) -> None:
        self.usage.prompt = tokens
        if self._forced:
            free = self._completion.context_size - tokens
            room = min(self._request.max_tokens or free, free)
            self._budget = min(self._budget or room, max(int(room * THOUGHT_SHARE), 1))

    def _has_room(self) -> bool:
        return not (self._fills_context() or self._is_at_limit())

    def _fills_context(self) -> bool:
        used = self.usage.prompt + self.usage.output
        return used + CONTEXT_MARGIN >= self._completion.context_size

    def _is_at_limit(self) -> bool:
        limit = self._request.max_tokens
        return limit is not None and self.usage.output >= limit

    def end_step(self) -> list[Event]:
        if not (self._last.stop or self.interrupted):
            raise broken_stream()
        self._timings = summed_timings(self._timings, self._last.timings or {})
        self.usage.cached = min(max(self._timings.get("cache_n", 0), 0), self.usage.prompt)
        if self._stop_string or self._parser.ended:
            return self._finish()
        if self._last.stop_type == "limit" or (self._cut_for and not self._has_room()):
            return self._finish(cut=True)
        if self._cut_for:
            return self._repair(self._cut_for)
        if not self._has_room():
            return self._finish()
        left = self._unfinished()
        will_not_end_thought = self._owes_answer() and self._bias is not None
        if left and not will_not_end_thought:
            raise EndedEarly(left)
        return self.accept_end()

    def _repair(self, kind: str) -> list[Event]:
        match kind:
            case "loop":
                return [Repair(kind), *self._finish(cut=True)]
            case "thought_loop" if self._thoughts_ended > 1:
                return [Repair(kind), *self._finish(cut=True)]
            case "thought_loop":
                self._loops = LoopWatch()
                return [*self._end_thought(), Repair(kind)]
            case "thinking_budget":
                fields = self._request.fields
                message = fields.get("reasoning_budget_message", self._profile.budget_message)
                return [*self._end_thought(str(message)), Repair(kind)]
            case "mention":
                return [Repair(kind)]
            case _:
                return []

    def go_on(self, bias: float) -> None:
        self._bias = bias

    def accept_end(self) -> list[Event]:
        if self._owes_answer():
            return [*self._end_thought(), Repair("unended_thought")]
        parser = self._parser
        said_only_dropped_calls = (
            parser.has_calls and not parser.calls_sent and not parser.has_answer
        )
        if said_only_dropped_calls and self._family.answer_open and not self._redirected:
            return self._redirect()
        return self._finish()

    def _redirect(self) -> list[Event]:
        """Take back a call that cannot be sent, and begin what the request allows in its place."""
        self._redirected = True
        self._reading.rewind()
        events = self._end_thought() if self._parser.in_thought else []
        family = self._family
        may_call = self._request.callable_tools and family.headers
        opener = family.calls.open[0] if may_call else family.answer_open[0]
        return [*events, *self._reading.write(opener), Repair("redirected_call")]

    def can_be_taken_up(self, validated: bool) -> bool:
        if self._request.fields.get("grammar"):
            return self._reading.is_blank
        return not self._is_inside_grammar() or may_lose_grammar(self._request, validated)

    def take_up(self) -> list[Event]:
        """What the client has not seen is said again, so a held call starts from its opener."""
        self._reading.rewind()
        self._grammar_lost = self._is_inside_grammar()
        return [] if self._has_room() else self._finish(cut=True)

    def move_to(self, completion: Completion) -> None:
        """Another worker has its own marker for media."""
        self._completion = completion

    def _is_inside_grammar(self) -> bool:
        return self._forced and bool(self._parser.has_answer or self._parser.calls_sent)

    def _owes_answer(self) -> bool:
        return self._forced and self._unfinished() == "thought"

    @property
    def _stop_string(self) -> str | None:
        return self._stops.hit if self._stops else None

    def _finish(self, cut: bool = False) -> list[Event]:
        self._done = True
        parser = self._parser
        events = [] if self._stop_string or parser.ended else parser.finish(cut)
        if self._request.tool_choice == "none" and parser.has_calls and not parser.has_answer:
            events.append(Text(self._unsent_call()))
        if self._stops:
            events = self._stops.filter(events, last=True)
        reason: FinishReason = "stop"
        if cut:
            reason = "length"
        elif parser.calls_sent:
            reason = "tool_calls"
        finish = Finish(reason, self.usage, self._timings, self._stop_string)
        finish.context_full = cut and self._fills_context() and not self._is_at_limit()
        return [*events, finish]

    def _unsent_call(self) -> str:
        """A model that would only call has said this much, which is better than nothing."""
        text, thought = self._reading.unseen_text, self._family.thought
        return (text.split(thought.close, 1)[-1] if thought else text).strip()

    def _end_thought(self, last_words: str = "") -> list[Event]:
        thought = self._family.thought
        assert thought
        self._thoughts_ended += 1
        self._bias = None
        text = last_words.removesuffix(thought.close) + thought.ending
        opens_answer = self._family.answer_open
        if self._thoughts_ended > 1 and opens_answer and not text.endswith(opens_answer):
            text += opens_answer[0]  # Or it would only begin a third.
        return self._reading.write(text)
