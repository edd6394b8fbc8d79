"""Watches a loaded worker until it is lost or is to stop."""

import asyncio
import contextlib
import time
from collections.abc import Callable

from backends.errors import BackendError
from backends.workers.worker import Worker
from gateway.routing.deployment import Replica
from gateway.routing.policy import State
from gateway.routing.states import Event, Phase

PROBES_IN_A_HANG = 5
RETRY_SECONDS = 0.1


async def supervise(
    replica: Replica, worker: Worker, hang_seconds: float, recovered: Callable[[], None]
) -> str | None:
    """Why the worker was lost, or None if the pool wants it stopped."""
    ended = asyncio.create_task(worker.lost())
    probing = asyncio.create_task(_probe(replica, worker, hang_seconds, recovered))
    try:
        await asyncio.wait([ended, probing], return_when=asyncio.FIRST_COMPLETED)
        return ended.result() if ended.done() else probing.result()
    finally:
        ended.cancel()
        probing.cancel()


async def _probe(
    replica: Replica, worker: Worker, hang_seconds: float, recovered: Callable[[], None]
) -> str | None:
    failing_since: float | None = None
    while True:
        pause = hang_seconds / PROBES_IN_A_HANG if failing_since is None else RETRY_SECONDS
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(pause):
                await replica.alert.wait()
        replica.alert.clear()
        if replica.state is not State.LOADED:
            return None
        if replica.phase is Phase.STALLED:
            return "it stopped in the middle of an answer"
        try:
            async with asyncio.timeout(hang_seconds):
                await worker.connection.call("/health")
        except TimeoutError:
            return f"it has not answered for {hang_seconds:g} s"
        except BackendError as error:
            replica.on(Event.PROBE_FAILED)
            failing_since = failing_since or time.monotonic()
            # A process of ours that is dying will soon give a better reason.
            if worker.spec.urls or time.monotonic() - failing_since > hang_seconds:
                return str(error)
        else:
            failing_since = None
            if replica.phase is Phase.SUSPECT:
                replica.on(Event.PROBE_PASSED)
                recovered()
