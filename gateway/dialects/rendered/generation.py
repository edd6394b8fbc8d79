"""The dialect in which the gateway renders and parses, and the worker only completes text."""

from dataclasses import dataclass, field

from gateway.chat.errors import EndedEarly
from gateway.chat.events import (
    Event,
    Finish,
    FinishReason,
    Logprobs,
    Recovery,
    Repair,
    Text,
    Usage,
)
from gateway.chat.request import ChatRequest, Json
from gateway.dialects.generation import (
    CONTEXT_MARGIN,
    Step,
    against_ending,
    broken_stream,
    refusal_in,
    stops_loops,
    summed_timings,
    with_bias,
)
from gateway.dialects.loops import LOOPS, MOST_EQUAL_CALLS, Limit, LoopWatch, loop_error
from gateway.dialects.rendered.completion import Chunk, Completion, decode_chunk
from gateway.dialects.rendered.early_ends import OPEN, Verdict, unfinished, verdict_on
from gateway.dialects.rendered.parse.parser import Expectations, Parser
from gateway.dialects.rendered.reading import Position, Reading
from gateway.dialects.rendered.stops import Stops
from gateway.dialects.unread import expected_tools
from gateway.families.table import BY_NAME
from gateway.presets.model import Profile
from gateway.prompt.grammar.turn import Place, no_call_first
from gateway.schemas.text import is_text

THOUGHT_SHARE = 0.75
"""Of the tokens left, the most that a thought may take when JSON or a call has to follow it."""
ALTERNATIVES = 4
"""How many of the likeliest tokens are asked for, to add up the probability of an end."""


@dataclass
class Trial:
    """Text that the model did not choose to write. It counts only if it leads to no call."""

    start: Position
    fallback: str = ""
    """The answer to give if it does."""
    events: list[Event] = field(default_factory=list)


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
        self._must_answer = False
        self._trial: Trial | None = None
        self._left: str | None = None
        """How the turn fell short where the last step ended."""
        self._grammar_start: tuple[Place, int] = ("start", 0)
        """The place and the piece at which the grammar was last at its root."""
        self._timings: Json = {}
        self._loop: str | None = None
        self._done = False
        self._begin_step()

    def _begin_step(self) -> None:
        self._last = Chunk()
        self._doubtful_token: int | None = None
        """A control token that the worker did not print. It was an end token if the step ends."""
        self._cut_for: str | None = None
        """The reason for which we left the step."""
        self.interrupted = False

    @property
    def text(self) -> str:
        """All that follows the prompt in the worker's slot."""
        return self._reading.text_from(0)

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
            lead=self._completion.plan.opening.lead,
            json=request.schema is not None and not is_text(request.schema),
            # A grammar lets the model spell a marker out.
            control_tokens=() if self._forced else self._vocabulary.control_markers,
        )

    def next_step(self) -> Step | None:
        if self._loop:
            raise loop_error(self._loop)
        if self._done:
            return None
        self._begin_step()
        grammar, written = self._grammar()
        body = self._completion.body(self._request, self._reading.said) | grammar
        if self._request.max_tokens is not None:
            body["n_predict"] = self._request.max_tokens - self.usage.output
        if self._bias is not None:
            body = against_ending(body, self._ends, self._bias)
            body["n_probs"] = max(body.get("n_probs") or 0, ALTERNATIVES)
        if self._thoughts_ended > 1 and self._family.thought and not self._family.answer_open:
            body = with_bias(body, self._vocabulary.ids_of(self._family.thought.openers), False)
        if self._stops or self._budget or self._bias or (self._forced and self._parser.in_thought):
            # We may leave before the last event, which has the timings.
            body["timings_per_token"] = True
        return Step("/completion", body, written)

    def _grammar(self) -> tuple[Json, str]:
        """The step's grammar fields, and the text that this grammar has allowed so far."""
        parser, completion = self._parser, self._completion
        if self._must_answer:
            self._must_answer = False
            return {"grammar": no_call_first(self._family, may_be_empty=parser.has_answer)}, ""
        if not completion.plan.grammar:
            return {}, ""
        has_begun = parser.has_answer or parser.calls_sent
        if parser.in_thought or not (parser.in_arguments or (self._forced and has_begun)):
            self._grammar_start = (self._place, len(self._reading.said))
            return completion.grammar(self._place), ""
        place, piece = self._grammar_start
        written = self._reading.text_from(piece)
        prefill = completion.plan.opening.answer
        if prefill and self._forced and self._request.tool_choice != "required":
            opener = self._family.answer_open[0] if self._family.lead else ""
            place, written = "answer", opener + prefill + written
        return completion.grammar(place, from_here=True), written

    @property
    def _place(self) -> Place:
        if self._parser.in_thought:
            return "thought"
        has_begun = self._reading.said if self._forced else self._parser.has_answer
        return "answer" if has_begun else "start"

    def read(self, payload: bytes) -> list[Event]:
        chunk = decode_chunk(payload)
        if chunk.error:
            raise refusal_in(chunk.error)
        return self._for_client(self._read_chunk(chunk))

    def hurry(self) -> list[Event]:
        in_call = self._parser.in_call and not self._trial
        return self._for_client(self._reading.hurry()) if in_call else []

    def _for_client(self, events: list[Event]) -> list[Event]:
        if trial := self._trial:
            trial.events += events
            if not self._has_quoted_its_end(trial):
                return []
            events, self._trial = trial.events, None
        if self._stops:
            events = self._stops.filter(events)
            self.interrupted = self.interrupted or bool(self._stops.hit)
        return events

    def _has_quoted_its_end(self, trial: Trial) -> bool:
        """A model that goes on to spell out its end token had meant that token as text."""
        texts = tuple(filter(None, map(self._vocabulary.control.get, self._ends)))
        start = trial.start.pieces
        first_pieces = self._reading.said[start : start + max(map(len, texts), default=0)]
        spelled = "".join(text for text, _ in first_pieces)
        return self._left == "backtick" and spelled.startswith(texts)

    def _read_chunk(self, chunk: Chunk) -> list[Event]:
        count = max(chunk.tokens_predicted - self._last.tokens_predicted, 0)
        # A character that spans tokens arrives with only the last of their ids.
        token = chunk.tokens[0] if chunk.tokens else None
        if not self.usage.prompt:
            self._see_prompt_size(chunk.tokens_evaluated)
        events = self._settle_doubt(chunk)
        is_first, self._last = not self._last.tokens_predicted, chunk
        if token in self._ends or not (chunk.content or count):
            self.usage.output += count
            return events
        if self._bias:
            events += self._check_bias(chunk, is_first)
            if self.interrupted:
                # Inside a step, the token that was not wanted stands for the end token.
                self.usage.output += self._cut_for == "end" and not is_first
                return events
        self.usage.output += count
        if not chunk.content and token in self._vocabulary.control:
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

    def _check_bias(self, chunk: Chunk, is_first: bool) -> list[Event]:
        """Leave the step where the bias has kept the model from an end that it is allowed."""
        parser = self._parser
        if not is_first and chunk.likeliest not in self._ends:
            if chunk.likeliest is None and not (parser.in_thought or parser.in_call):
                # With a draft model, we are not told when it would have ended. It goes on unbiased.
                self._bias = None
                self._leave("unbiased")
            return []
        if not is_first:
            self._left = self._unfinished()
            if self._forced and self._left == "thought":
                self._leave("end")
                return []
        may_call = bool(self._request.callable_tools)
        verdict = verdict_on(self._left, chunk.probability_of(self._ends), may_call)
        if verdict is Verdict.END:
            self._leave("end")
            return []
        if verdict is Verdict.CONTINUE_WITH_TEXT and not self._trial:
            self._trial = Trial(self._reading.position)
        return [Recovery(self._left)] if self._left and self._left not in OPEN else []

    def _leave(self, reason: str) -> None:
        self._cut_for, self.interrupted = reason, True

    def _hear(self, text: str, token: int | None, count: int) -> list[Event]:
        parser = self._parser
        was_thinking, mentions, equal_calls = parser.in_thought, parser.mentions, parser.equal_calls
        if was_thinking:
            self.usage.reasoning += count
        events = self._reading.hear(text, token)
        if parser.in_thought and not was_thinking:
            self.usage.reasoning += count
        if self._loops and parser.equal_calls > max(equal_calls, 1):
            self._loops = LoopWatch()  # Equal calls have their own limit.
        if parser.ended or (self._trial and parser.calls_sent):
            self._leave("end")
        elif self._loops and parser.equal_calls > MOST_EQUAL_CALLS:
            self._leave("call_loop")
        elif self._loops and self._loops.hear(text) and self._loops.sees_loop(self._loop_limit):
            self._leave("thought_loop" if self._is_thinking else "loop")
        elif self._is_over_budget():
            self._leave("thinking_budget")
        elif parser.mentions > mentions and self._is_held_by_grammar():
            self._leave("mention")
        return events

    @property
    def _is_thinking(self) -> bool:
        parser = self._parser
        return parser.in_thought and not (parser.in_call or parser.has_calls)

    @property
    def _loop_limit(self) -> Limit:
        if not self._is_thinking:
            return Limit.ANSWER
        return Limit.DATA_IN_THOUGHT if self._parser.in_code else Limit.THOUGHT

    def _is_over_budget(self) -> bool:
        spent = self._budget is not None and 0 < self._budget <= self.usage.reasoning
        return spent and self._is_thinking and self._has_room()

    def _is_held_by_grammar(self) -> bool:
        """A new step, with the marker in its prompt, frees the model from what would follow it."""
        has_grammar = self._completion.plan.grammar is not None
        return has_grammar and (self._parser.in_thought or not self._forced) and self._has_room()

    def _as_if_ended(self) -> Parser:
        return self._reading.as_if_ended() if self._parser.is_undecided else self._parser

    def _unfinished(self) -> str | None:
        return unfinished(self._as_if_ended(), self._request, self._profile.recover, self._forced)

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
        reason = self._cut_for
        if self._stop_string or self._parser.ended:
            return self._finish()
        if reason in LOOPS and (reason != "thought_loop" or self._thoughts_ended > 1):
            return self._end_in_loop(reason)
        if reason == "end":
            return self.accept_end()
        if self._last.stop_type == "limit" or (reason and not self._has_room()):
            return self._finish(cut=True)
        if reason:
            return self._repair(reason)
        if not self._has_room():
            return self._finish()
        self._left = self._unfinished()
        will_not_end_thought = self._forced and self._left == "thought" and self._bias is not None
        if self._left and not will_not_end_thought:
            raise EndedEarly
        return self.accept_end()

    def _end_in_loop(self, kind: str) -> list[Event]:
        """All that was said is sent, and the error follows it."""
        *events, _ = self._finish(cut=True)
        self._loop = kind
        return [*events, Repair(kind)]

    def _repair(self, kind: str) -> list[Event]:
        match kind:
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

    def go_on(self, bias: float) -> list[Event]:
        self._bias = bias
        # Any other kind is counted once the model's probabilities have allowed it.
        return [Recovery(self._left)] if self._left in OPEN else []

    def accept_end(self) -> list[Event]:
        if self._trial or not self._has_room():
            return self._finish()
        ended = self._as_if_ended()
        if self._forced and ended.in_thought and not ended.has_calls:
            return [*self._end_thought(), Repair("unended_thought")]
        if ended.last_calls and not ended.calls_sent and not self._redirected:
            return self._redirect(ended.last_calls)
        return self._finish()

    def _redirect(self, calls: str) -> list[Event]:
        """Take back calls that cannot be sent, and have the model write what the request allows."""
        family, may_call = self._family, bool(self._request.callable_tools)
        if may_call and not (family.headers or self._parser.in_thought):
            return self._finish()  # They were written under the grammar, or it did not see them.
        self._redirected, self._bias = True, None
        if family.answer_open:
            self._reading.rewind()
        else:
            before = self._reading.text_from(0).removesuffix(calls)
            blank = 0 if self._parser.has_answer else len(before) - len(before.rstrip())
            self._reading.take_back(len(calls) + blank)
        events = self._end_thought() if self._parser.in_thought else []
        if family.answer_open and not self._parser.has_answer:
            is_call = may_call and family.headers
            events += self._reading.write((family.calls.open if is_call else family.answer_open)[0])
        if not may_call:
            # If it will only call, that text is a better answer than none.
            fallback = "" if self._parser.has_answer else calls.strip()
            self._trial = Trial(self._reading.position, fallback)
            self._must_answer = not self._request.fields.get("grammar")
        return [*events, Repair("call_not_allowed" if not may_call else "redirected_call")]

    def can_be_taken_up(self, validated: bool) -> bool:
        return self._reading.is_blank or not self._request.fields.get("grammar")

    def take_up(self) -> list[Event]:
        """What the client has not seen is said again, so a held call starts from its opener."""
        self._reading.rewind()
        return [] if self._has_room() else self._finish(cut=True)

    def move_to(self, completion: Completion) -> None:
        """Another worker has its own marker for media."""
        self._completion = completion

    @property
    def _stop_string(self) -> str | None:
        return self._stops.hit if self._stops else None

    def _finish(self, cut: bool = False) -> list[Event]:
        self._done = True
        events = [] if self._stop_string or self._parser.ended else self._parser.finish(cut)
        if trial := self._trial:
            events = [*trial.events, *events]
            if self._parser.has_calls or self._parser.ended_in_call:
                self._reading.rewind(trial.start)
                events, cut = self._parser.finish(), False
                events += [Text(trial.fallback)] if trial.fallback else []
        if self._stops:
            events = self._stops.filter(events, last=True)
        reason: FinishReason = "stop"
        if cut:
            reason = "length"
        elif self._parser.calls_sent:
            reason = "tool_calls"
        finish = Finish(reason, self.usage, self._timings, self._stop_string)
        finish.context_full = cut and self._fills_context() and not self._is_at_limit()
        finish.was_repeating = cut and bool(self._loops and self._loops.sees_loop(Limit.THOUGHT))
        return [*events, finish]

    def _end_thought(self, last_words: str = "") -> list[Event]:
        thought = self._family.thought
        assert thought
        self._thoughts_ended += 1
        self._bias = None
        text = last_words.removesuffix(thought.close) + thought.ending
        opens_answer = self._family.answer_open
        if self._thoughts_ended > 1 and opens_answer and not text.endswith(opens_answer):
            text += opens_answer[0]  # Or it would only begin a third.
        return self._for_client(self._reading.write(text))
