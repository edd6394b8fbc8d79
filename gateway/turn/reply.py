"""What chat and plain text share: choices, one after another, and what the client sees of them."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from dataclasses import replace
from typing import assert_never

from backends.workers.prompts.prompt import Prompt
from backends.workers.prompts.turn import SlotTurn
from backends.workers.worker import Worker
from gateway.access.caller import Caller
from gateway.chat.errors import Loop
from gateway.chat.events import Begin, ClientEvent, Event, Finish, Recovery, Repair, Reply, Usage
from gateway.chat.limits import check_size
from gateway.chat.request import ChatRequest, Json
from gateway.observe.trace import Trace
from gateway.presets.model import Preset
from gateway.prompt.defaults import apply_profile
from gateway.prompt.sampling import check_grammar_tokens
from gateway.routing.ticket import Claim
from gateway.sandbox.parent import Sandbox
from gateway.turn.caching import as_asked
from gateway.turn.checks import ReplyCheck
from gateway.turn.choice import Choice
from gateway.turn.ignored import report_ignored_fields
from gateway.turn.job import AcceptEnd, AskAgain, Batches, GoOn, Retry, StartOver, TakeUp

RETRY_TEMPERATURE = 0.5


class ReplyJob(ABC):
    """Owns the running choice. An unstreamed answer is held until it is whole, so that any part
    of it can be made again. Choices run in turn, so `n` works with any number of slots.
    """

    takes_slot = True
    patience = math.inf
    """Seconds for which a call may be held back."""

    def __init__(
        self, request: ChatRequest, sandbox: Sandbox, caller: Caller, trace: Trace, prompts: int
    ) -> None:
        check_size(request)
        self.model = request.model
        self.streamed = request.stream
        self.has_sent = False
        self.finished = False
        self.choice = 0
        self.claim = Claim()
        self._preset: Preset | None = None
        self._asked = request
        self._request = request
        """With the defaults of the preset that is being tried."""
        self._sandbox = sandbox
        self._caller = caller
        self._trace = trace
        self._slot: SlotTurn | None = None
        self._choices = prompts * request.choices
        self._running: Choice | None = None
        self._held: list[list[ClientEvent]] = []
        """The events of each choice, in an unstreamed answer."""
        self._discarded_tokens = 0

    @abstractmethod
    async def _prepare_for_preset(self, preset: Preset) -> None: ...

    @abstractmethod
    async def _prepare_for_worker(self, preset: Preset, worker: Worker) -> None:
        """It asks nothing of the worker. The first call for a preset makes the claim."""

    @abstractmethod
    async def _start(self, preset: Preset, worker: Worker) -> Prompt:
        """Returns the prompt, for the worker's cache."""

    @abstractmethod
    def _new_choice(self, request: ChatRequest) -> Choice: ...

    def conversation(self) -> str | None:
        return None

    @property
    def can_be_taken_up(self) -> bool:
        return not self._running or self._running.can_be_taken_up

    async def prepare(self, preset: Preset, likely: Worker | None) -> None:
        if preset is not self._preset:
            self._profile = preset.profile
            self._request = apply_profile(self._asked, preset.profile)
            self._preset, self.claim = preset, Claim()
            await self._prepare_for_preset(preset)
        if likely:
            check_grammar_tokens(self._request.fields, likely.info.vocabulary_size)
            await self._prepare_for_worker(preset, likely)

    @asynccontextmanager
    async def started(self, preset: Preset, worker: Worker) -> AsyncIterator[None]:
        report_ignored_fields(self._request, worker, self._trace)
        prompt, self._slot = await self._start(preset, worker), None
        if not worker.prompts:
            yield
            return
        prompt = as_asked(prompt, self._request, self._caller)
        async with worker.prompts.turn(prompt, self._trace.work) as self._slot:
            yield

    async def stream(self, worker: Worker) -> Batches:
        while self.choice < self._choices:
            running = self._running or self._begin_choice(self._choice_request())
            batches = running.stream(
                worker, self._slot, self._sandbox, self._trace.capture, self.patience
            )
            try:
                async with aclosing(batches):
                    async for batch in batches:
                        events = self._for_client(batch)
                        if not self.streamed:
                            self._held[-1] += events
                        elif events:
                            yield self._sent(events)
            except Loop as loop:
                if not self.streamed:
                    loop.details = _unsent(self._held[-1])
                raise
            self.choice += 1
            self._running, self._discarded_tokens = None, 0
        self.finished = True
        if not self.streamed:
            yield self._sent([event for events in self._held for event in events])

    def resume(self, retry: Retry) -> None:
        if isinstance(retry, StartOver):
            self.choice, self._discarded_tokens = 0, 0
            self._running, self._held = None, []
            self.claim.usage = Usage()
            return
        if isinstance(retry, TakeUp):
            if self._running:
                self._running.take_up()
            return
        assert self._running
        match retry:
            case GoOn(bias):
                self._running.go_on(bias)
            case AcceptEnd():
                self._running.accept_end()
            case AskAgain():
                self._discarded_tokens = self._running.generation.usage.output
                self._held.pop()
                self._begin_choice(_less_predictable(self._choice_request()))
            case _:
                assert_never(retry)

    def _check(self, request: ChatRequest, prefill: str) -> ReplyCheck | None:
        assert self._preset
        if not self._profile.validate:
            return None
        return ReplyCheck(request, prefill, self._sandbox, self._preset.worker.id)

    @property
    def _repeats_prompt(self) -> bool:
        return self.choice % self._request.choices > 0

    def _choice_request(self) -> ChatRequest:
        return _reseeded(self._request, self.choice % self._request.choices)

    def _begin_choice(self, request: ChatRequest) -> Choice:
        self._running = self._new_choice(request)
        usage, repeats = self._running.generation.usage, self._repeats_prompt
        self._trace.running = Finish("length", usage, repeats_prompt=repeats)
        self.claim.usage = usage
        self._held.append([])
        return self._running

    def _for_client(self, batch: list[Event]) -> list[ClientEvent]:
        """Keep the trace up to date, and leave out the events that are only counted."""
        trace, events = self._trace, list[ClientEvent]()
        trace.first_token = trace.first_token or time.monotonic()
        if self.choice == 0 and self._running and trace.work.cached is not None:
            usage = self._running.generation.usage
            usage.prompt = usage.prompt or trace.work.total
            usage.cached = min(trace.work.cached, usage.prompt)
        for event in batch:
            if isinstance(event, Repair):
                trace.repairs.append(event.kind)
                continue
            if isinstance(event, Recovery):
                trace.recoveries.append(event.kind)
                continue
            if isinstance(event, Finish):
                if self.choice == 0 and trace.work.requests > 1 and trace.work.cached is not None:
                    # The worker's own timings cover only one request of the turn.
                    event.timings = event.timings | trace.work.timings
                    if event.verbatim and "timings" in event.verbatim:
                        event.verbatim["timings"] = event.timings
                event.usage.output += self._discarded_tokens
                event.repeats_prompt = self._repeats_prompt
                trace.finishes.append(event)
            events.append(event)
        return events

    def _sent(self, events: list[ClientEvent]) -> list[ClientEvent]:
        if self._trace.capture:
            self._trace.capture.deliver(events)
        if self.has_sent:
            return events
        self.has_sent = True
        name = self._trace.answering_as(self.model)
        begin = Begin(
            other_name=None if name == self.model else name,
            prompt_tokens=self._trace.usage.prompt,
            queue_seconds=self._trace.queue_seconds or 0,
            reasoning_format=str(self._request.fields.get("reasoning_format", "auto")),
        )
        return [begin, *events]


def _unsent(events: list[ClientEvent]) -> Json:
    """What a reply had said when it failed, so that the client loses nothing of it."""
    reply = Reply(list(events), Finish("length", Usage()))
    calls = [{"name": call.name, "arguments": call.arguments} for call in reply.calls]
    return {"text": reply.text, "tool_calls": calls}


def _reseeded(request: ChatRequest, by: int) -> ChatRequest:
    """A fixed seed must not make all choices equal."""
    seed = request.fields.get("seed")
    if by and isinstance(seed, int) and seed >= 0:
        return replace(request, fields=request.fields | {"seed": (seed + by) % 2**31})
    return request


def _less_predictable(request: ChatRequest) -> ChatRequest:
    """The same seed, or greedy sampling, would only give the same reply again."""
    request = _reseeded(request, 1_000_003)
    if request.fields.get("temperature") == 0:
        return replace(request, fields=request.fields | {"temperature": RETRY_TEMPERATURE})
    return request
