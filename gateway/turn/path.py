"""The one path of a chat request: resolve, lease, prepare, stream, normalise."""

import time
import zlib
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace

import msgspec

from backends.errors import WorkerLost
from backends.workers.worker import Worker
from gateway.access.caller import Caller
from gateway.chat.capture import Capture
from gateway.chat.conversation import conversation_of
from gateway.chat.errors import GatewayError
from gateway.chat.events import Event, Finish, Recovery, Repair
from gateway.chat.limits import check_size
from gateway.chat.request import ChatRequest
from gateway.chat.trace import Trace
from gateway.core import Gateway
from gateway.dialects.forward import chat_body
from gateway.dialects.generation import Generation
from gateway.prepare.defaults import apply_profile
from gateway.presets.model import Preset
from gateway.turn.checks import ReplyCheck
from gateway.turn.prepared import Prepared, draft, prepare
from gateway.turn.retries import with_failover
from gateway.turn.unmask import Unmasker

Batches = AsyncGenerator[list[Event], None]
RETRY_TEMPERATURE = 0.5


class Turn:
    def __init__(
        self, gateway: Gateway, request: ChatRequest, caller: Caller, trace: Trace
    ) -> None:
        check_size(request)
        self._gateway = gateway
        self._trace = trace
        self._asked = request
        self._presets = gateway.resolve(request.model, caller, trace)
        self.preset = self._presets[0]
        self.request = apply_profile(request, self.preset.profile)

    def events(self) -> Batches:
        """The turn's events, in one list for each read from the worker."""
        return with_failover(self._presets, self._attempt, self._trace, self.request.stream)

    async def _attempt(self, preset: Preset) -> Batches:
        trace, pool, sandbox = self._trace, self._gateway.pool, self._gateway.sandbox
        request = (
            self.request if preset is self.preset else apply_profile(self._asked, preset.profile)
        )
        # Where the worker is known, a template runs before the lease, so that a slow one holds no slot.
        known = pool.deployment(preset.worker).sole_worker
        early = await draft(sandbox, known, preset, request) if known else None
        queued = time.monotonic()
        async with pool.lease(preset.worker, conversation=_conversation(preset, request)) as worker:
            trace.queue_seconds = time.monotonic() - queued
            prepared = await prepare(sandbox, worker, preset, request, early)
            trace.repairs += prepared.plan.repairs
            if capture := trace.capture:
                plan, forwarded = prepared.plan, prepared.plan.family is None
                capture.plan(
                    msgspec.json.encode(chat_body(request, plan)) if forwarded else plan.prompt,
                    forwarded,
                )
            for choice in range(request.choices):
                async with aclosing(
                    self._choice(worker, prepared, _reseeded(request, choice))
                ) as batches:
                    async for batch in batches:
                        trace.finishes += [
                            event for event in batch[-1:] if isinstance(event, Finish)
                        ]
                        if capture:
                            capture.deliver(batch)
                        yield batch

    async def _choice(self, worker: Worker, prepared: Prepared, request: ChatRequest) -> Batches:
        """A reply that breaks a schema is an error. If the client has seen none of it, the model gets one more try."""
        validate = prepared.profile.validate
        may_retry = (
            validate and not request.stream and (request.schema is not None or request.strict_tools)
        )
        spent = 0
        while True:
            generation, held = prepared.generation(request), list[Event]()
            self._trace.running = generation.usage
            unmasker = Unmasker(prepared.mask) if prepared.plan.masked else None
            check = ReplyCheck(request, prepared.prefill)
            async with aclosing(_stream(worker, generation, self._trace.capture)) as batches:
                async for batch in batches:
                    batch = unmasker.filter(batch) if unmasker else batch
                    if spent and batch and isinstance(finish := batch[-1], Finish):
                        finish.usage.output += spent
                    events = self._note(check.filter(batch) if validate else batch)
                    if may_retry:
                        held += events
                    elif events:
                        yield events
                    if check.error:
                        break
            if not check.error:
                if held:
                    yield held
                return
            self._trace.schema_failures += 1
            if not may_retry:
                raise check.error
            may_retry, spent, request = False, generation.usage.output, _for_retry(request)

    def _note(self, batch: list[Event]) -> list[Event]:
        """Keep the trace up to date, and return the events that are for the client."""
        trace, events = self._trace, list[Event]()
        for event in batch:
            if isinstance(event, Repair):
                trace.repairs.append(event.kind)
            elif isinstance(event, Recovery):
                trace.recoveries.append(event.kind)
            else:
                events.append(event)
        trace.first_token = trace.first_token or time.monotonic()
        return events


async def _stream(worker: Worker, generation: Generation, capture: Capture | None) -> Batches:
    while step := generation.next_step():
        if capture:
            capture.begin_step()
        async with aclosing(
            worker.connection.stream(step.path, worker.props.fitted(step.body))
        ) as reads:
            async for payloads in reads:
                if capture:
                    capture.hear(payloads)
                yield generation.read(payloads)
                if generation.interrupted:
                    break
        try:
            last = generation.end_step()
        except GatewayError as error:
            raise (
                WorkerLost("its answer broke off") if error.code == "worker_lost" else error
            ) from None
        yield last


def _conversation(preset: Preset, request: ChatRequest) -> int | None:
    """The same number for every turn of a conversation, which is known by all up to its first user message."""
    spec = preset.worker
    if (
        spec.replicas == 1
        and len(spec.urls) < 2
        and not any(url.startswith("dns+") for url in spec.urls)
    ):
        return None
    conversation = conversation_of(request)
    return zlib.crc32(conversation.encode()) if conversation else None


def _reseeded(request: ChatRequest, by: int) -> ChatRequest:
    """Choices run one after another, so `n` works with any number of slots. A fixed seed must not make them equal."""
    seed = request.fields.get("seed")
    if by and isinstance(seed, int) and seed >= 0:
        return replace(request, fields=request.fields | {"seed": (seed + by) % 2**31})
    return request


def _for_retry(request: ChatRequest) -> ChatRequest:
    """Greedy sampling would only give the same reply again."""
    request = _reseeded(request, 1_000_003)
    greedy = request.fields.get("temperature") == 0
    return (
        replace(request, fields=request.fields | {"temperature": RETRY_TEMPERATURE})
        if greedy
        else request
    )
