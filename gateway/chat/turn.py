"""The one path of a chat request: resolve, prepare, lease, stream, normalise."""

import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace

from gateway.chat.events import Event, Finish
from gateway.chat.request import ChatRequest
from gateway.chat.trace import Trace
from gateway.core import Gateway
from gateway.dialects.forward import Forwarded
from gateway.prepare.defaults import apply_profile


async def run_turn(gateway: Gateway, request: ChatRequest, trace: Trace) -> AsyncGenerator[list[Event], None]:
    """The turn's events, in one list for each read from the worker."""
    preset = gateway.resolve(request.model, trace)
    request = apply_profile(request, preset.profile)
    async with gateway.pool.lease(preset.worker) as worker:
        for choice in range(request.choices):
            generation = Forwarded(_for_choice(request, choice))
            while step := generation.next_step():
                async with aclosing(worker.connection.stream(step.path, step.body)) as reads:
                    async for payloads in reads:
                        if events := generation.read(payloads):
                            trace.first_token = trace.first_token or time.monotonic()
                            yield events
                events = generation.end_step()
                trace.finishes += [event for event in events if isinstance(event, Finish)]
                yield events


def _for_choice(request: ChatRequest, choice: int) -> ChatRequest:
    """Choices run one after another, so `n` works with any number of slots. A fixed seed must not make them equal."""
    seed = request.fields.get("seed")
    if choice and isinstance(seed, int) and seed >= 0:
        return replace(request, fields=request.fields | {"seed": seed + choice})
    return request
