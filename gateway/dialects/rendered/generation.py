"""The dialect in which the gateway renders and parses, and the worker only completes text."""

from dataclasses import dataclass, field

from gateway.chat.errors import EndedEarly
from gateway.chat.events import Event, Finish, Logprobs, Recovery, Repair, Text, Usage
from gateway.chat.request import ChatRequest, Json
from gateway.dialects.generation import (
    Step,
    broken_stream,
    refusal_in,
    stops_loops,
    summed_timings,
)
from gateway.dialects.loops import LOOPS, MOST_EQUAL_CALLS, Limit, LoopWatch, loop_error
from gateway.dialects.rendered.completion import Chunk, Completion, decode_chunk
from gateway.dialects.rendered.early_ends import OPEN, Verdict, unfinished, verdict_on
from gateway.dialects.rendered.outbox import Outbox, Trial
from gateway.dialects.rendered.parse.parser import Parser
from gateway.dialects.rendered.phases import Interruption, Phase, moved
from gateway.dialects.rendered.reading import Reading
from gateway.dialects.rendered.steps import Steps
from gateway.dialects.room import Room
from gateway.dialects.unread import expected_tools
from gateway.presets.model import Profile

THOUGHT_SHARE = 0.75
"""Of the tokens left, the most that a thought may take when JSON or a call has to follow it."""


@dataclass
class RunningStep:
    last: Chunk = field(default_factory=Chunk)
    unprinted_token: int | None = None
    """A control token that came with no text. If the step ends there, it was an end token."""
    interruption: Interruption | None = None


class Rendered:
    """Reads one choice from the worker's chunks, and decides after each step what comes next."""

    def __init__(self, request: ChatRequest, profile: Profile, completion: Completion) -> None:
        self._request, self._profile = request, profile
        self.usage = Usage()
        self.tools = expected_tools(request)
        self._reading = Reading(completion, request, profile, self.usage)
        self._steps = Steps(request, completion, self._reading)
        self._room = Room(self.usage, request.max_tokens, completion.context_size)
        self._outbox = Outbox(request.stop)
        self._loops = LoopWatch() if stops_loops(request, profile) else None
        self._phase = Phase.READY
        self._step = RunningStep()
        self._budget = completion.prompt.switch.thinking.budget
        self._shortfall: str | None = None
        """What was unfinished when the model last wanted to end, such as `thought`."""
        self._was_redirected = False
        self._timings: Json = {}

    @property
    def interrupted(self) -> bool:
        return self._phase is Phase.INTERRUPTED

    @property
    def text(self) -> str:
        """All that follows the prompt in the worker's slot."""
        return self._reading.text_from(0)

    @property
    def _parser(self) -> Parser:
        return self._reading.parser

    @property
    def _completion(self) -> Completion:
        return self._steps.completion

    def _enter(self, phase: Phase) -> None:
        self._phase = moved(self._phase, phase)

    def _interrupt(self, reason: Interruption) -> None:
        self._step.interruption = reason
        self._enter(Phase.INTERRUPTED)

    def next_step(self) -> Step | None:
        if self._phase is Phase.LOOPED and self._step.interruption:
            raise loop_error(self._step.interruption.value)
        if self._phase is Phase.FINISHED:
            return None
        self._enter(Phase.READING)
        self._step = RunningStep()
        return self._steps.next(has_budget=bool(self._budget))

    def read(self, payload: bytes) -> list[Event]:
        chunk = decode_chunk(payload)
        if chunk.error:
            raise refusal_in(chunk.error)
        return self._send(self._read_chunk(chunk))

    def hurry(self) -> list[Event]:
        in_call = self._parser.in_call and not self._outbox.trial
        return self._send(self._reading.hurry()) if in_call else []

    def _send(self, events: list[Event]) -> list[Event]:
        if self._outbox.trial and self._has_spelled_its_end(self._outbox.trial):
            events = [*self._outbox.end_trial(), *events]
        events = self._outbox.send(events)
        if self._outbox.stop_string and self._phase is Phase.READING:
            self._enter(Phase.INTERRUPTED)
        return events

    def _has_spelled_its_end(self, trial: Trial) -> bool:
        """A model that stopped at a backtick and now spells its end token meant that as text."""
        control = self._completion.vocabulary.control
        texts = tuple(filter(None, map(control.get, self._steps.end_tokens)))
        start = trial.start.pieces
        pieces = self._reading.transcript[start : start + max(map(len, texts), default=0)]
        spelled = "".join(text for text, _ in pieces)
        return self._shortfall == "backtick" and spelled.startswith(texts)

    def _read_chunk(self, chunk: Chunk) -> list[Event]:
        step = self._step
        count = max(chunk.tokens_predicted - step.last.tokens_predicted, 0)
        # A character that spans tokens arrives with only the last of their ids.
        token = chunk.tokens[0] if chunk.tokens else None
        if not self.usage.prompt:
            self._note_prompt_size(chunk.tokens_evaluated)
        events = self._read_unprinted_token(chunk)
        is_first, step.last = not step.last.tokens_predicted, chunk
        if token in self._steps.end_tokens or not (chunk.content or count):
            self.usage.output += count
            return events
        if self._steps.end_bias:
            events += self._judge_biased_token(chunk, is_first)
            if self.interrupted:
                # The token that we drop stands for the end token, which a first step has counted.
                self.usage.output += step.interruption is Interruption.END and not is_first
                return events
        self.usage.output += count
        if not chunk.content and token in self._completion.vocabulary.control:
            step.unprinted_token = token
        else:
            events += self._parse(chunk.content, token if count == 1 else None, count)
            if chunk.completion_probabilities and self._request.top_logprobs is not None:
                events.append(Logprobs(chunk.completion_probabilities))
        return events

    def _note_prompt_size(self, tokens: int) -> None:
        self.usage.prompt = tokens
        if self._completion.is_forced:
            free = self._completion.context_size - tokens
            room = min(self._request.max_tokens or free, free)
            self._budget = min(self._budget or room, max(int(room * THOUGHT_SHARE), 1))

    def _read_unprinted_token(self, following: Chunk) -> list[Event]:
        token, self._step.unprinted_token = self._step.unprinted_token, None
        if token is None:
            return []
        is_last = following.tokens_predicted == self._step.last.tokens_predicted
        if is_last and following.stop_type == "eos":
            # Without the model's GGUF, we do not know all of its end tokens.
            self._steps.end_tokens.add(token)
            return []
        return self._parse(self._completion.vocabulary.control[token], token, 1)

    def _judge_biased_token(self, chunk: Chunk, is_first: bool) -> list[Event]:
        """Interrupt the step where the bias has kept the model from an end that it is allowed."""
        parser, ends = self._parser, self._steps.end_tokens
        if not is_first and chunk.likeliest not in ends:
            if chunk.likeliest is None and not (parser.in_thought or parser.in_call):
                # With a draft model there are no probabilities to show where it would have ended.
                self._steps.end_bias = None
                self._interrupt(Interruption.UNBIASED)
            return []
        if not is_first:
            self._shortfall = self._unfinished()
            if self._completion.is_forced and self._shortfall == "thought":
                self._interrupt(Interruption.END)
                return []
        may_call = bool(self._request.callable_tools)
        verdict = verdict_on(self._shortfall, chunk.probability_of(ends), may_call)
        if verdict is Verdict.END:
            self._interrupt(Interruption.END)
            return []
        if verdict is Verdict.CONTINUE_WITH_TEXT and not self._outbox.trial:
            self._outbox.trial = Trial(self._reading.position)
        shortfall = self._shortfall
        return [Recovery(shortfall)] if shortfall and shortfall not in OPEN else []

    def _parse(self, text: str, token: int | None, count: int) -> list[Event]:
        parser = self._parser
        was_thinking, mentions, equal_calls = parser.in_thought, parser.mentions, parser.equal_calls
        if was_thinking:
            self.usage.reasoning += count
        events = self._reading.add(text, token)
        if parser.in_thought and not was_thinking:
            self.usage.reasoning += count
        if self._loops and parser.equal_calls > max(equal_calls, 1):
            self._loops = LoopWatch()  # Equal calls have their own limit.
        if reason := self._reason_to_interrupt(text, is_mention=parser.mentions > mentions):
            self._interrupt(reason)
        return events

    def _reason_to_interrupt(self, text: str, is_mention: bool) -> Interruption | None:
        parser, loops, completion = self._parser, self._loops, self._completion
        is_thinking = parser.in_thought and not (parser.in_call or parser.has_calls)
        if parser.ended or (self._outbox.trial and parser.calls_sent):
            return Interruption.END
        if loops and parser.equal_calls > MOST_EQUAL_CALLS:
            return Interruption.CALL_LOOP
        if loops and loops.add(text):
            in_thought = Limit.DATA_IN_THOUGHT if parser.in_code else Limit.THOUGHT
            if loops.sees_loop(in_thought if is_thinking else Limit.ANSWER):
                return Interruption.THOUGHT_LOOP if is_thinking else Interruption.ANSWER_LOOP
        if is_thinking and 0 < (self._budget or 0) <= self.usage.reasoning and self._room.is_left:
            return Interruption.THINKING_BUDGET
        # A new step, with the marker in its prompt, frees the model from what would follow it.
        is_held = completion.prompt.grammar and (parser.in_thought or not completion.is_forced)
        return Interruption.MENTION if is_mention and is_held and self._room.is_left else None

    def _unfinished(self) -> str | None:
        ended = self._reading.as_if_ended()
        return unfinished(ended, self._request, self._profile.recover, self._completion.is_forced)

    def end_step(self) -> list[Event]:
        last, reason = self._step.last, self._step.interruption
        if not (last.stop or self.interrupted):
            raise broken_stream()
        self._timings = summed_timings(self._timings, last.timings or {})
        self.usage.cached = min(max(self._timings.get("cache_n", 0), 0), self.usage.prompt)
        if self._outbox.stop_string or self._parser.ended:
            return self._finish()
        may_end_thought = reason is Interruption.THOUGHT_LOOP and self._steps.thoughts_ended < 2
        if reason and reason.value in LOOPS and not may_end_thought:
            *events, _ = self._finish(cut=True)
            self._enter(Phase.LOOPED)
            return [*events, Repair(reason.value)]
        if reason is Interruption.END:
            return self.accept_end()
        if last.stop_type == "limit" or (reason and not self._room.is_left):
            return self._finish(cut=True)
        if reason:
            return self._mend(reason)
        if not self._room.is_left:
            return self._finish()
        self._shortfall = self._unfinished()
        is_stuck_in_thought = self._shortfall == "thought" and self._steps.end_bias is not None
        if not self._shortfall or (self._completion.is_forced and is_stuck_in_thought):
            return self.accept_end()
        self._enter(Phase.ENDED_EARLY)
        raise EndedEarly

    def _mend(self, reason: Interruption) -> list[Event]:
        """Prepare the step that follows an interrupted one."""
        self._enter(Phase.READY)
        events: list[Event] = []
        if reason is Interruption.THOUGHT_LOOP:
            self._loops = LoopWatch()
            events = self._end_thought()
        elif reason is Interruption.THINKING_BUDGET:
            fields, default = self._request.fields, self._profile.budget_message
            events = self._end_thought(str(fields.get("reasoning_budget_message", default)))
        return [] if reason is Interruption.UNBIASED else [*events, Repair(reason.value)]

    def continue_with(self, bias: float) -> list[Event]:
        self._enter(Phase.READY)
        self._steps.end_bias = bias
        # Any other shortfall is counted once the model's probabilities have allowed it to go on.
        return [Recovery(self._shortfall)] if self._shortfall in OPEN else []

    def accept_end(self) -> list[Event]:
        if self._outbox.trial or not self._room.is_left:
            return self._finish()
        ended = self._reading.as_if_ended()
        if self._completion.is_forced and ended.in_thought and not ended.has_calls:
            self._enter(Phase.READY)
            return [*self._end_thought(), Repair("unended_thought")]
        if ended.last_calls and not ended.calls_sent and not self._was_redirected:
            return self._redirect(ended.last_calls)
        return self._finish()

    def _redirect(self, calls: str) -> list[Event]:
        """Take back calls that cannot be sent, and have the model write what the request allows."""
        family, may_call = self._completion.family, bool(self._request.callable_tools)
        if may_call and not (family.headers or self._parser.in_thought):
            return self._finish()  # The grammar already had its chance with these calls.
        self._enter(Phase.READY)
        self._was_redirected, self._steps.end_bias = True, None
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
            # If the model will do nothing but call, the call's text is a better answer than none.
            fallback = "" if self._parser.has_answer else calls.strip()
            self._outbox.trial = Trial(self._reading.position, fallback)
            self._steps.forbids_call = not self._request.fields.get("grammar")
        return [*events, Repair("redirected_call" if may_call else "call_not_allowed")]

    def _end_thought(self, last_words: str = "") -> list[Event]:
        family, steps = self._completion.family, self._steps
        assert family.thought
        steps.thoughts_ended += 1
        steps.end_bias = None
        text = last_words.removesuffix(family.thought.close) + family.thought.ending
        opens_answer = family.answer_open
        if steps.thoughts_ended > 1 and opens_answer and not text.endswith(opens_answer):
            text += opens_answer[0]  # Otherwise the model would only begin a third thought.
        return self._send(self._reading.write(text))

    def can_resume(self, validated: bool) -> bool:
        return self._reading.is_blank or not self._request.fields.get("grammar")

    def resume(self) -> list[Event]:
        """What the client has not seen is generated again, so a held call starts afresh."""
        self._enter(Phase.READY)
        self._reading.rewind()
        return [] if self._room.is_left else self._finish(cut=True)

    def move_to(self, completion: Completion) -> None:
        """Another worker has its own marker for media."""
        self._steps.completion = completion

    def _finish(self, cut: bool = False) -> list[Event]:
        self._enter(Phase.FINISHED)
        outbox, trial = self._outbox, self._outbox.trial
        events = outbox.end_trial()
        if not (outbox.stop_string or self._parser.ended):
            events += self._parser.finish(cut)
        if trial and (self._parser.has_calls or self._parser.ended_in_call):
            self._reading.rewind(trial.start)
            events, cut = self._parser.finish(), False
            events += [Text(trial.fallback)] if trial.fallback else []
        events = outbox.send(events, last=True)
        finish = Finish("stop", self.usage, self._timings, outbox.stop_string)
        if cut:
            finish.reason = "length"
            finish.context_full = self._room.fills_context and not self._room.is_at_limit
            finish.was_repeating = bool(self._loops and self._loops.sees_loop(Limit.THOUGHT))
        elif self._parser.calls_sent:
            finish.reason = "tool_calls"
        return [*events, finish]
