"""A request that has been prepared for one worker: a chat in either dialect, or plain text."""

from collections.abc import Awaitable, Callable
from typing import Protocol

from backends.errors import WorkerLost
from backends.workers.prompts.prompt import SlotPrompt
from backends.workers.prompts.turn import SlotTurn
from backends.workers.worker import Worker
from gateway.chat.request import ChatRequest
from gateway.observe.trace import Trace
from gateway.presets.model import Preset
from gateway.prompt.defaults import apply_profile
from gateway.prompt.sampling import check_grammar_tokens
from gateway.routing.ticket import Claim, Ticket
from gateway.turn.choice import Choice


class Task(Protocol):
    @property
    def worker(self) -> Worker: ...

    @property
    def request(self) -> ChatRequest:
        """With the preset's defaults."""

    def claim(self) -> Claim:
        """The room that it needs in a context that slots share."""

    async def start(self, resumed: Choice | None, trace: Trace) -> SlotPrompt:
        """Do what needs the worker's lease, and return the prompt for the worker's cache.

        `resumed` is a choice that an earlier worker left unfinished.
        """

    def new_choice(self, request: ChatRequest, index: int) -> Choice: ...

    def finished(self, choice: Choice, slot: SlotTurn, trace: Trace) -> None:
        """Tell the cache what the slot holds now that the choice is whole."""


Prepare = Callable[[ChatRequest, Preset, Worker], Awaitable[Task]]
"""It asks nothing of the worker, and so needs no lease."""


class Tasks:
    """Prepares one request, once for each worker that it is tried on, and makes its claim."""

    def __init__(self, asked: ChatRequest, prepare: Prepare, ticket: Ticket) -> None:
        self._asked, self._prepare, self._ticket = asked, prepare, ticket
        self._last: tuple[Preset, Task] | None = None

    async def on(self, preset: Preset, worker: Worker, is_resuming: bool) -> Task:
        earlier = self._last[1] if self._last and self._last[0] is preset else None
        if earlier and earlier.worker is worker:
            return earlier
        if earlier and is_resuming and _language(earlier.worker) != _language(worker):
            raise WorkerLost("its successor has another vocabulary or template")
        request = apply_profile(self._asked, preset.profile)
        check_grammar_tokens(request.fields, worker.info.vocabulary_size)
        task = await self._prepare(request, preset, worker)
        self._last = (preset, task)
        if not earlier:
            self._ticket.claim = task.claim()
        return task


def _language(worker: Worker) -> object:
    """One worker can continue another's reply only if this is equal."""
    return worker.info.vocabulary_size, worker.info.control_tokens, worker.info.chat_template
