"""The one path of a request: resolve, prompt, lease, stream, check."""

import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing, asynccontextmanager
from dataclasses import replace
from functools import partial
from typing import TypeVar

from backends.gguf.purpose import architecture_value
from backends.progress import PromptProgress
from backends.work import Work
from backends.workers.prompts.turn import SlotTurn
from backends.workers.worker import Worker
from gateway.access.caller import Caller
from gateway.chat.conversation import conversation_of
from gateway.chat.errors import GatewayError, Loop
from gateway.chat.limits import check_size
from gateway.chat.request import ChatRequest
from gateway.dialects.plain import TextRequest
from gateway.models import Models, disabled
from gateway.observe.trace import Trace
from gateway.presets.model import Preset
from gateway.presets.trial import FIELD as TRIAL_FIELD
from gateway.presets.trial import with_trial
from gateway.routing.policy import State
from gateway.routing.pool import Pool
from gateway.routing.ticket import Ticket
from gateway.sandbox.parent import Sandbox
from gateway.settings import Settings
from gateway.turn.ahead import Guesser
from gateway.turn.answer import Answer, Batches
from gateway.turn.chat import prepare_chat
from gateway.turn.ignored_fields import report_ignored_fields
from gateway.turn.retries import REPLY_FAULTS, WORKER_FAULTS, Progress, Retries
from gateway.turn.searching import Searching
from gateway.turn.searxng import search_web
from gateway.turn.sizing import sizing
from gateway.turn.slot_prompts import as_asked
from gateway.turn.task import Prepare, Task, Tasks
from gateway.turn.text import PlainTask

T = TypeVar("T")


class Turn:
    """One caller's request, on its way to a worker. It owns nothing that outlasts the request."""

    def __init__(
        self,
        settings: Settings,
        models: Models,
        pool: Pool,
        sandbox: Sandbox,
        guesser: Guesser,
        caller: Caller,
        trace: Trace,
    ) -> None:
        self.sandbox = sandbox
        self._keep_alive_seconds = settings.keep_alive_seconds
        self._searxng_url = settings.searxng_url
        self.guesser = guesser
        self._models = models
        self._pool = pool
        self._caller = caller
        self._trace = trace

    @property
    def can_search_web(self) -> bool:
        return bool(self._searxng_url)

    def chat(self, request: ChatRequest) -> Batches:
        if not (options := request.web_search) or not self._searxng_url:
            return self._reply(request)
        address = self._searxng_url.get_secret_value()
        search = partial(search_web, address, options=options, request_id=self._trace.id)
        return Searching(self._reply, search, options).answer(request)

    def _reply(self, request: ChatRequest) -> Batches:
        check_size(request)
        # One request may take several replies, each with a prompt of its own.
        self._trace.output.prompt = Work()
        return self._answer(request, partial(prepare_chat, self.sandbox, self.guesser), prompts=1)

    def text(self, text: TextRequest) -> Batches:
        check_size(text.settings)
        prepare = partial(PlainTask.prepare, self.sandbox, text)
        return self._answer(text.settings, prepare, len(text.prompts))

    async def _answer(self, request: ChatRequest, prepare: Prepare, prompts: int) -> Batches:
        """From a name to an answer. The API's codec has decoded before, and encodes after."""
        fields = dict(request.fields)
        trial = fields.pop(TRIAL_FIELD, None)
        request = replace(request, fields=fields)
        retries = await self._resolve(request.model, takes_slot=True, trial=trial)
        ticket = retries.ticket
        tasks, answer = Tasks(request, prepare, ticket), Answer(request, prompts, self._trace)
        while not answer.is_whole:
            preset, is_resuming = retries.preset, answer.running is not None
            deployment = self._models.deployment(preset)
            if len(deployment.replicas) > 1 and request.messages:
                ticket.conversation = conversation_of(request)
            try:
                # If only one worker can get the request, its template runs while no slot is held.
                if deployment.sole_worker:
                    await tasks.on(preset, deployment.sole_worker, is_resuming)
                claim = ticket.claim
                async with self._lease(retries, answer.progress) as worker:
                    task = await tasks.on(preset, worker, is_resuming)
                    if ticket.claim is not claim:
                        self._pool.require_room(ticket)
                    async with (
                        self._slot(task, answer) as slot,
                        aclosing(self._stream(task, slot, answer, retries)) as batches,
                    ):
                        async for batch in batches:
                            yield batch
            except WORKER_FAULTS as fault:
                answer.apply(retries.after(fault, answer.progress))
        if not request.stream:
            yield answer.whole()

    async def _stream(
        self, task: Task, slot: SlotTurn | None, answer: Answer, retries: Retries
    ) -> Batches:
        """The choices that are left, in turn, so that `n` works with any number of slots."""
        trace, worker = self._trace, task.worker
        patience = self._keep_alive_seconds if task.request.stream else math.inf
        retries.may_charge = worker.connection.may_charge
        while not answer.is_whole:
            choice = answer.running or answer.begin_choice(task)
            retries.ticket.claim.usage = choice.generation.usage
            batches = choice.stream(worker, slot, self.sandbox, trace.capture, patience)
            try:
                async with aclosing(batches):
                    async for batch in batches:
                        if slot and choice.reply:
                            task.finished(choice, slot, trace)
                        if events := answer.for_client(batch):
                            yield events
                answer.end_choice()
            # A fault of the reply keeps its lease, and so its place in the cache.
            except REPLY_FAULTS as fault:
                answer.apply(retries.after(fault, answer.progress))
            except Loop as loop:
                loop.details = answer.unsent_text()
                raise

    async def ask(
        self,
        model: str,
        question: Callable[[Worker, Preset], Awaitable[T]],
        takes_slot: bool = False,
        before_lease: Callable[[Preset], None] | None = None,
        fall_back: bool = True,
        trial: object = None,
    ) -> T:
        """The path of a request that generates no text, such as a count of tokens.

        `question` is called with a worker of the model or of one of its fallbacks. `before_lease`
        may raise to refuse a preset.
        """
        retries = await self._resolve(model, takes_slot, fall_back, trial)
        while True:
            try:
                if before_lease:
                    before_lease(retries.preset)
                async with self._lease(retries, Progress()) as worker:
                    retries.may_charge = worker.connection.may_charge
                    try:
                        result = await question(worker, retries.preset)
                    finally:
                        # The worker chose the slot, and another key must not reuse what it holds.
                        if takes_slot and self._caller.has_neighbours and worker.prompts:
                            worker.prompts.disown()
                    await worker.files.check()
                    return result
            except WORKER_FAULTS as fault:
                retries.after(fault, Progress())

    async def _resolve(
        self, model: str, takes_slot: bool, fall_back: bool = True, trial: object = None
    ) -> Retries:
        caller, trace = self._caller, self._trace
        await self._models.look_for(model)
        presets, trace.resolution = self._models.resolve(model, caller)
        if not presets:
            raise disabled(self._models.find(model, caller))
        if trial is not None:
            if not caller.admin:
                message = f"`{TRIAL_FIELD}` needs an admin key or the admin token."
                raise GatewayError(403, message, code="admin_only", param=TRIAL_FIELD)
            presets = [with_trial(presets[0], trial)]
        priority = "low" if trace.received.is_flex else caller.priority
        ticket = Ticket(takes_slot, caller.id, priority, caller.slots, trace.received.body_hash)
        return Retries(presets if fall_back else presets[:1], ticket, trace, self._models.restored)

    @asynccontextmanager
    async def _lease(self, retries: Retries, progress: Progress) -> AsyncIterator[Worker]:
        trace, deployment = self._trace, self._models.deployment(retries.preset)
        retries.ticket.has_fallback = retries.has_fallback(progress)
        queued = time.monotonic()
        trace.phase = lambda: "loading" if deployment.state is State.LOADING else "queued"
        async with self._pool.lease(retries.preset.worker, retries.ticket) as worker:
            loading = max(min(deployment.load_seconds, deployment.loaded_at - queued), 0)
            trace.wait = trace.wait.plus(time.monotonic() - queued, loading)
            trace.phase, trace.output.prompt.progress = lambda: "prompt", PromptProgress()
            warnings = (
                each.placement_warning for each in deployment.replicas if each.worker is worker
            )
            trace.placement_warning = next(warnings, None)
            retries.has_all_context = _has_all_context(worker)
            yield worker

    @asynccontextmanager
    async def _slot(self, task: Task, answer: Answer) -> AsyncIterator[SlotTurn | None]:
        """A slot that holds as much of the prompt as can be had. Other servers have none."""
        trace, cache = self._trace, task.worker.prompts
        report_ignored_fields(task.request, task.worker, trace)
        prompt = as_asked(await task.start(answer.running, trace), task.request, self._caller)
        if not cache:
            yield None
            return
        with sizing(task, trace.output.prompt.progress):
            async with cache.turn(prompt, trace.output.prompt) as slot:
                yield slot


def _has_all_context(worker: Worker) -> bool:
    trained = architecture_value(worker.info.metadata, "context_length")
    return isinstance(trained, int) and 0 < trained <= worker.props.context_size
