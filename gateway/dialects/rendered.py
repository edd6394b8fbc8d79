"""The dialect in which the gateway renders and parses, and the worker only completes text."""

from gateway.chat.errors import worker_error
from gateway.chat.events import Event, Finish, FinishReason, Logprobs, Repair, Usage
from gateway.chat.request import ChatRequest, Json
from gateway.dialects.completion import Chunk, Completion, Transcript, decode_chunk
from gateway.dialects.generation import Step, broken_stream, summed_timings
from gateway.dialects.parse.parser import Expectations, Parser
from gateway.dialects.recovery import RecoveryBudget
from gateway.dialects.stops import Stops
from gateway.families.table import BY_NAME
from gateway.presets.model import Profile

THOUGHT_SHARE = 0.75
"""Of the tokens left, the most that a thought may take when JSON or a call has to follow it."""
CONTEXT_MARGIN = 32


class Rendered:
    def __init__(self, request: ChatRequest, profile: Profile, completion: Completion) -> None:
        plan = completion.plan
        self._request, self._profile, self._completion = request, profile, completion
        self._vocabulary = completion.vocabulary
        self._family = BY_NAME[str(plan.family)]
        self._forced = bool(plan.grammar and not plan.grammar.triggers)
        self._parser = Parser(self._family, self._expectations())
        self._stops = Stops(request.stop) if request.stop else None
        self._budget = plan.switch.thinking.budget
        self._tries = RecoveryBudget(profile.recover != "off")
        self._said: Transcript = []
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
        if not self._parser.in_call:
            body |= self._completion.grammar(
                "thought" if self._parser.in_thought else "answer" if self._said else "start"
            )
        if self._request.max_tokens is not None:
            body["n_predict"] = self._request.max_tokens - self.usage.output
        if self._tries.bias is not None:
            body = self._tries.against_ending(body, self._vocabulary.ends) | {
                "n_probs": body.get("n_probs") or 1
            }
        if (
            self._stops
            or self._budget
            or self._tries.bias
            or (self._forced and self._parser.in_thought)
        ):
            # We may leave before the last event, which has the timings.
            body["timings_per_token"] = True
        return Step("/completion", body)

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
        usage, parser = self.usage, self._parser
        if not usage.prompt:
            self._see_prompt_size(chunk.tokens_evaluated)
        self._last = chunk
        usage.output += count
        if token in self._vocabulary.ends or not (chunk.content or count):
            return []
        if (
            self._tries.bias
            and chunk.likeliest in self._vocabulary.ends
            and self._may_end_despite_bias()
        ):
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
        if self._stops:
            events = self._stops.filter(events)
            self.interrupted = self.interrupted or self._stops.hit is not None
        return events

    def _may_end_despite_bias(self) -> bool:
        """The bias is there to get past an early end, and must not make a finished answer ramble on."""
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
        self.usage.cached = max(self._timings.get("cache_n", 0), 0)
        stopped = self._stops and self._stops.hit
        cut = self._last.stop_type == "limit"
        if not stopped and not cut and self._has_room() and (events := self._go_on()) is not None:
            return events
        self._done = True
        events = [] if stopped else self._parser.finish(cut)
        if self._stops:
            events = self._stops.filter(events, last=True)
        stop = self._stops.hit if self._stops else None
        reason: FinishReason = (
            "length" if cut and not stop else "tool_calls" if self._parser.calls_sent else "stop"
        )
        return [*events, Finish(reason, self.usage, self._timings, stop)]

    def _go_on(self) -> list[Event] | None:
        """Arrange another step if the turn is not over. None means that it is."""
        if self._over_budget:
            message = self._request.fields.get(
                "reasoning_budget_message", self._profile.budget_message
            )
            return [*self._end_thought(str(message)), Repair("thinking_budget")]
        unfinished = self._unfinished()
        owes_answer = self._forced and unfinished == "thought"
        if (
            unfinished
            and not (owes_answer and self._tries.bias)
            and (recovery := self._tries.take(unfinished))
        ):
            return [recovery]
        return [*self._end_thought(), Repair("unended_thought")] if owes_answer else None

    def _end_thought(self, last_words: str = "") -> list[Event]:
        thought = self._family.thought
        assert thought
        text = last_words.removesuffix(thought.close) + thought.ending
        self._said.append((text, None))
        self._budget = self._tries.bias = None
        return self._parser.write(text)
