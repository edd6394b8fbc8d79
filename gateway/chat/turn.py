"""The one path of a chat request: resolve, prepare, lease, stream, normalise."""

import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace

from backends.worker import Worker
from gateway.chat.errors import GatewayError, bad_request
from gateway.chat.events import Event, Finish, Repair
from gateway.chat.media import inline_media
from gateway.chat.model import model_text, vocabulary_of
from gateway.chat.request import ChatRequest
from gateway.chat.trace import Trace
from gateway.core import Gateway
from gateway.dialects.forward import Forwarded
from gateway.dialects.generation import Generation
from gateway.dialects.plan import Plan, make_plan
from gateway.dialects.rendered import Rendered
from gateway.prepare.defaults import apply_profile

Batches = AsyncGenerator[list[Event], None]


class Turn:
    def __init__(self, gateway: Gateway, request: ChatRequest, trace: Trace) -> None:
        self._gateway = gateway
        self._trace = trace
        self.preset = gateway.resolve(request.model, trace)
        self.request = apply_profile(request, self.preset.profile)

    async def events(self) -> Batches:
        """The turn's events, in one list for each read from the worker."""
        async with self._gateway.pool.lease(self.preset.worker) as worker:
            plan = await self.plan(worker)
            media = await self.media(worker, plan)
            for choice in range(self.request.choices):
                generation = self._generation(worker, plan, media, _for_choice(self.request, choice))
                async with aclosing(_stream(worker, generation)) as batches:
                    async for batch in batches:
                        if events := self._note(batch):
                            yield events

    async def plan(self, worker: Worker) -> Plan:
        model = model_text(worker.spec, worker.info, worker.props.media_marker)
        plan = await self._gateway.sandbox.run(worker.spec.id, make_plan, model, self.request, self.preset.profile)
        if plan.family is None and not worker.can_chat:
            message = "This llama-server cannot read the model's chat template. Update it, or set `dialect`."
            raise GatewayError(502, message, code="template_error")
        self._trace.repairs += plan.repairs
        return plan

    async def media(self, worker: Worker, plan: Plan) -> list[str]:
        if plan.media and not any(worker.props.raw.get("modalities", {}).values()):
            raise bad_request(
                f"Model {self.preset.name!r} takes no images or audio. Its preset needs an `mmproj`.", "messages"
            )
        return [await inline_media(part, self.preset.profile.fetch_media) for part in plan.media]

    def _generation(self, worker: Worker, plan: Plan, media: list[str], request: ChatRequest) -> Generation:
        if plan.family is None:
            return Forwarded(request, plan)
        vocabulary = vocabulary_of(worker, plan.family)
        return Rendered(request, self.preset.profile, plan, vocabulary, media, worker.props.context_size)

    def _note(self, batch: list[Event]) -> list[Event]:
        """Keep the trace up to date, and return the events that are for the client."""
        trace, events = self._trace, list[Event]()
        for event in batch:
            if isinstance(event, Repair):
                trace.repairs.append(event.kind)
                continue
            if isinstance(event, Finish):
                trace.finishes.append(event)
            events.append(event)
        trace.first_token = trace.first_token or time.monotonic()
        return events


async def _stream(worker: Worker, generation: Generation) -> Batches:
    while step := generation.next_step():
        async with aclosing(worker.connection.stream(step.path, step.body)) as reads:
            async for payloads in reads:
                yield generation.read(payloads)
                if generation.interrupted:
                    break
        yield generation.end_step()


def _for_choice(request: ChatRequest, choice: int) -> ChatRequest:
    """Choices run one after another, so `n` works with any number of slots. A fixed seed must not make them equal."""
    seed = request.fields.get("seed")
    if choice and isinstance(seed, int) and seed >= 0:
        return replace(request, fields=request.fields | {"seed": seed + choice})
    return request
