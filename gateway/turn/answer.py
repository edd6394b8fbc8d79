"""A request's choices, one after another, and what the client gets of them."""

import time
from collections.abc import AsyncGenerator
from dataclasses import replace
from typing import assert_never

from backends.progress import PromptProgress
from gateway.chat.events import (
    Begin,
    ClientEvent,
    Event,
    Finish,
    Recovery,
    Repair,
    Reply,
    Usage,
    Verbatim,
)
from gateway.chat.request import ChatRequest, Json
from gateway.observe.trace import Trace
from gateway.turn.choice import Choice
from gateway.turn.retries import AcceptEnd, AskAgain, Continue, Progress, Resume, Retry, StartOver
from gateway.turn.task import Task

Batches = AsyncGenerator[list[ClientEvent], None]
"""A turn's events, in one list for each read from the worker."""
RETRY_TEMPERATURE = 0.5


class Answer:
    """Owns the running choice and the trace's output.

    An unstreamed answer is held until it is whole, so that any part of it can be made again.
    """

    def __init__(self, request: ChatRequest, prompts: int, trace: Trace) -> None:
        self._request, self._trace = request, trace
        self._choices = prompts * request.choices
        self._earlier_finishes = len(trace.output.finishes)
        """They belong to earlier answers of the same request, such as one before a web search."""
        self._index = 0
        self._has_sent = False
        self._held: list[list[ClientEvent]] = []
        """The events of each choice, in an unstreamed answer."""
        self._discarded: Usage | None = None
        """The usage of the running choice's first try, if it is being made again."""
        self.running: Choice | None = None

    @property
    def is_whole(self) -> bool:
        return self._index == self._choices

    @property
    def progress(self) -> Progress:
        can_resume = not self.running or self.running.can_resume
        return Progress(self._index, self._request.stream, self._has_sent, can_resume)

    @property
    def _repeats_prompt(self) -> bool:
        return self._index % self._request.choices > 0

    def begin_choice(self, task: Task) -> Choice:
        self._request = task.request
        request = _reseeded(task.request, self._index % task.request.choices)
        if self._discarded:
            request = _less_predictable(request)
        if self._index and not self._repeats_prompt:
            self._trace.phase = lambda: "prompt"
            self._trace.output.prompt.progress = PromptProgress()
        self.running = task.new_choice(request, self._index)
        usage = self.running.generation.usage
        self._trace.output.running = Finish("length", usage, repeats_prompt=self._repeats_prompt)
        self._held.append([])
        return self.running

    def end_choice(self) -> None:
        self._index += 1
        self.running = self._discarded = None

    def apply(self, retry: Retry) -> None:
        if isinstance(retry, StartOver):
            self._index, self._held = 0, []
            self.running = self._discarded = None
            del self._trace.output.finishes[self._earlier_finishes :]
        if not (choice := self.running):
            return
        match retry:
            case Resume():
                choice.resume()
            case Continue(bias):
                choice.continue_with(bias)
            case AcceptEnd():
                choice.accept_end()
            case AskAgain() | StartOver():
                self.running, self._discarded = None, choice.generation.usage
                self._held.pop()
            case _:
                assert_never(retry)

    def for_client(self, batch: list[Event]) -> list[ClientEvent]:
        """The events to send now. Repairs and recoveries are only counted."""
        trace, events = self._trace, list[ClientEvent]()
        output, work = trace.output, trace.output.prompt
        if not batch or not all(map(_is_a_report, batch)):
            output.first_token = output.first_token or time.monotonic()
            trace.phase = lambda: "reply"
        if self._index == 0 and self.running and work.cached is not None:
            usage = self.running.generation.usage
            usage.prompt = usage.prompt or work.total
            usage.cached = min(work.cached, usage.prompt)
        for event in batch:
            if isinstance(event, Repair):
                trace.repairs.append(event.kind)
            elif isinstance(event, Recovery):
                trace.recoveries.append(event.kind)
            else:
                events.append(self._completed(event) if isinstance(event, Finish) else event)
        if self._request.stream:
            return self._sent(events) if events else []
        self._held[-1] += events
        return []

    def whole(self) -> list[ClientEvent]:
        return self._sent([event for events in self._held for event in events])

    def unsent_text(self) -> Json:
        """What an unstreamed reply had said when it failed, so that the client loses nothing."""
        if self._request.stream:
            return {}
        reply = Reply(list(self._held[-1]), Finish("length", Usage()))
        calls = [{"name": call.name, "arguments": call.arguments} for call in reply.calls]
        return {"text": reply.text, "tool_calls": calls}

    def _completed(self, finish: Finish) -> Finish:
        """Add what the dialect cannot know: earlier choices, tries and passes over the prompt."""
        work = self._trace.output.prompt
        if self._index == 0 and work.requests > 1 and work.cached is not None:
            finish.timings = finish.timings | work.timings
            if finish.verbatim and "timings" in finish.verbatim:
                finish.verbatim["timings"] = finish.timings
        finish.usage.output += self._discarded.output if self._discarded else 0
        finish.repeats_prompt = self._repeats_prompt
        self._trace.output.finishes.append(finish)
        return finish

    def _sent(self, events: list[ClientEvent]) -> list[ClientEvent]:
        trace, request = self._trace, self._request
        if trace.capture:
            trace.capture.deliver(events)
        if self._has_sent:
            return events
        self._has_sent = True
        name = trace.resolution.answering_as(request.model)
        begin = Begin(
            other_name=None if name == request.model else name,
            prompt_tokens=trace.output.usage.prompt,
            queue_seconds=trace.wait.queue or 0,
            reasoning_format=str(request.fields.get("reasoning_format", "auto")),
        )
        return [begin, *events]


def _is_a_report(event: Event) -> bool:
    """A client of llama-server's own routes may ask for the worker's reports on the prompt."""
    return isinstance(event, Verbatim) and "prompt_progress" in event.chunk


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
