"""The one path of a request: resolve, prepare, lease, stream, check."""

import time
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from typing import TypeVar

from backends.errors import WorkerLost, WorkerRefused
from backends.workers.worker import Worker
from gateway.access.caller import Caller
from gateway.chat.errors import EndedEarly, NoRoomYet, SchemaViolation, Unavailable
from gateway.chat.request import ChatRequest
from gateway.dialects.plain import TextRequest
from gateway.models import Models
from gateway.observe.trace import Trace
from gateway.presets.model import Preset
from gateway.routing.policy import State
from gateway.routing.pool import Pool
from gateway.routing.ticket import Ticket
from gateway.sandbox.parent import Sandbox
from gateway.settings import Settings
from gateway.turn.ahead import Guesser
from gateway.turn.chat import ChatJob
from gateway.turn.job import Batches, Job
from gateway.turn.question import Ask, Check, Question
from gateway.turn.retries import Retries
from gateway.turn.text import TextJob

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
        self._guesser = guesser
        self._models = models
        self._pool = pool
        self._caller = caller
        self._trace = trace

    def chat(self, request: ChatRequest) -> Batches:
        asker = (self.sandbox, self._caller, self._trace)
        return self._run(ChatJob(request, *asker, self._guesser, self._keep_alive_seconds))

    def text(self, request: TextRequest) -> Batches:
        return self._run(TextJob(request, self.sandbox, self._caller, self._trace))

    async def ask(
        self,
        model: str,
        ask: Ask[T],
        takes_slot: bool = False,
        before_lease: Check | None = None,
        fall_back: bool = True,
    ) -> T:
        """The result of `ask`, called with a worker of the model or of one of its fallbacks."""
        question = Question(model, ask, takes_slot, before_lease, self._caller.has_neighbours)
        async for _ in self._run(question, fall_back):
            pass
        return question.answer

    async def _run(self, job: Job, fall_back: bool = True) -> Batches:
        """From a name to an answer. The API's codec has decoded before, and encodes after."""
        await self._models.look_for(job.model)
        presets = self._models.resolve(job.model, self._caller, self._trace)
        ticket = self._ticket(job)
        chain = presets if fall_back else presets[:1]
        retries = Retries(chain, job, ticket, self._trace, self._models.restored)
        while not job.finished:
            preset, ticket.has_fallback = retries.preset, retries.has_fallback
            try:
                await job.prepare(preset, self._models.deployment(preset).sole_worker)
                async with self._lease(job, preset, ticket) as worker, job.started(preset, worker):
                    retries.may_charge = worker.connection.may_charge
                    while not job.finished:
                        try:
                            async with aclosing(job.stream(worker)) as checked_batches:
                                async for batch in checked_batches:
                                    yield batch
                        # A fault of the reply keeps its lease, and so its place in the cache.
                        except (EndedEarly, SchemaViolation) as fault:
                            job.resume(retries.after(fault))
            except (WorkerLost, WorkerRefused, Unavailable, NoRoomYet) as fault:
                job.resume(retries.after(fault))

    def _ticket(self, job: Job) -> Ticket:
        caller, trace = self._caller, self._trace
        priority = "low" if trace.flex else caller.priority
        return Ticket(job.takes_slot, caller.id, priority, caller.slots, trace.body_hash)

    @asynccontextmanager
    async def _lease(self, job: Job, preset: Preset, ticket: Ticket) -> AsyncIterator[Worker]:
        trace, deployment = self._trace, self._models.deployment(preset)
        ticket.conversation = job.conversation() if len(deployment.replicas) > 1 else None
        ticket.claim = job.claim
        queued = time.monotonic()
        trace.phase = lambda: "loading" if deployment.state is State.LOADING else "queued"
        async with self._pool.lease(preset.worker, ticket) as worker:
            waited = time.monotonic() - queued
            trace.queue_seconds = (trace.queue_seconds or 0) + waited
            if deployment.loaded_at > queued:
                loading = min(deployment.load_seconds, deployment.loaded_at - queued)
                trace.load_seconds = (trace.load_seconds or 0) + loading
            trace.phase = lambda: "prompt"
            await job.prepare(preset, worker)
            if job.claim is not ticket.claim:
                ticket.claim = job.claim
                self._pool.require_room(ticket)
            yield worker
