"""A worker for a request that is not a chat."""

import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from typing import TypeVar

from backends.errors import WorkerRefused
from backends.workers.worker import Worker
from gateway.chat.errors import bad_request
from gateway.presets.model import Preset
from gateway.turn.retries import with_failover
from gateway.web.responder import Responder

T = TypeVar("T")
WRONG_FIELD = ("[json.exception.type_error", "[json.exception.out_of_range")


def stream_from_worker(
    http: Responder,
    model: str,
    work: Callable[[Worker, Preset], AsyncGenerator[T, None]],
    streamed: bool,
    slot: bool = True,
) -> AsyncGenerator[T, None]:
    async def attempt(preset: Preset) -> AsyncGenerator[T, None]:
        queued = time.monotonic()
        async with http.gateway.pool.lease(preset.worker, slot=slot) as worker:
            http.trace.queue_seconds = time.monotonic() - queued
            try:
                async with aclosing(work(worker, preset)) as items:
                    async for item in items:
                        yield item
            except WorkerRefused as refusal:
                # llama-server answers 500 to some fields of the wrong type, which we pass on unread.
                if (message := str(refusal.error.get("message"))).startswith(WRONG_FIELD):
                    raise bad_request(f"Invalid request: {message}") from refusal
                raise

    return with_failover(
        http.gateway.resolve(model, http.caller, http.trace), attempt, http.trace, streamed
    )


async def answer_from_worker(
    http: Responder, model: str, ask: Callable[[Worker], Awaitable[T]], slot: bool = True
) -> T:
    async def work(worker: Worker, _: Preset) -> AsyncGenerator[T, None]:
        yield await ask(worker)

    (answer,) = [
        answer async for answer in stream_from_worker(http, model, work, streamed=False, slot=slot)
    ]
    return answer
