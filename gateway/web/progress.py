"""Tells a stream's client how far its prompt is."""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from gateway.chat.request import Json
from gateway.web.output import ClientStalled
from gateway.web.responder import Responder

INTERVAL_SECONDS = 1


@contextmanager
def reporting_progress(http: Responder, encode: Callable[[Json], bytes]) -> Iterator[None]:
    """Like heartbeats, the reports may come before `Begin`, and do not prevent a fallback."""

    async def report() -> None:
        with suppress(ClientStalled):  # The answer's own writes deal with such a client.
            while True:
                await asyncio.sleep(INTERVAL_SECONDS)
                progress = http.trace.output.prompt.progress
                if http.trace.phase() != "prompt" or not progress.size:
                    continue
                # All names but the last are llama-server's.
                fields = {
                    "total": progress.size,
                    "cache": progress.cached,
                    "processed": progress.processed,
                    "time_ms": round(progress.milliseconds),
                    "seconds_left": progress.seconds_left(time.monotonic()),
                }
                await http.stream(encode(fields))

    reporting = asyncio.create_task(report())
    try:
        yield
    finally:
        reporting.cancel()
