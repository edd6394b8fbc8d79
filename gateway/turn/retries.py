"""What happens when a worker fails a request that has sent nothing yet: one retry, then the preset's fallbacks."""

import logging
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from typing import TypeVar

from gateway.chat.errors import GatewayError
from gateway.chat.trace import Trace
from gateway.presets.model import Preset

logger = logging.getLogger(__name__)
T = TypeVar("T")
UNAVAILABLE = (
    "worker_lost",
    "model_load_failed",
    "model_too_large",
    "crash_loop",
    "no_room",
    "queue_full",
)


async def with_failover(
    presets: list[Preset],
    attempt: Callable[[Preset], AsyncGenerator[T, None]],
    trace: Trace,
    streamed: bool,
) -> AsyncGenerator[T, None]:
    """An unstreamed answer is held until it is whole, so it can always be tried again."""
    remaining, retried = list(presets), False
    while True:
        held: list[T] = []
        sent = False
        try:
            async with aclosing(attempt(remaining[0])) as items:
                async for item in items:
                    if streamed:
                        sent = True
                        yield item
                    else:
                        held.append(item)
        except GatewayError as error:
            # Only once, so that a request that crashes workers cannot take down every replica.
            retry = error.code == "worker_lost" and not retried
            if sent or error.code not in UNAVAILABLE or not (retry or remaining[1:]):
                raise
            retried = retried or retry
            if not retry:
                del remaining[0]
                trace.model, trace.fell_back = remaining[0].name, True
            logger.warning("request %s goes to %s after %s", trace.id, trace.model, error.code)
            trace.recoveries.append("retry" if retry else "fallback")
            trace.finishes.clear()
        else:
            for item in held:
                yield item
            return
