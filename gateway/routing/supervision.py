"""Watches a worker until it is lost or is to stop."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Coroutine
from typing import Any

import msgspec

from backends.errors import BackendError, WorkerRefused, worker_fault
from backends.workers.worker import Worker
from gateway.routing.policy import State
from gateway.routing.replica import Replica
from gateway.routing.states import Event, Phase

PROBES_PER_TIMEOUT = 5
"""A healthy worker is probed this many times in each period of `--hang-seconds`."""
RETRY_SECONDS = 0.1
SELF_TEST = {"prompt": "Hi", "n_predict": 1, "stream": True}


async def self_test(worker: Worker) -> None:
    """Raise WorkerLost unless the worker can make a token. An embedding model's refusal passes."""
    with contextlib.suppress(WorkerRefused):
        async for payloads in worker.connection.stream("/completion", SELF_TEST):
            for chunk in map(msgspec.json.decode, payloads):
                if error := chunk.get("error"):
                    raise worker_fault(error.get("code", 500), error)


async def unless_stopped(replica: Replica, load: Coroutine[Any, Any, None]) -> None:
    """Run a replica's load, and cancel it if the pool stops the replica first."""

    async def stopped() -> None:
        while replica.state is State.LOADING:
            await replica.wakeup.wait()
            replica.wakeup.clear()

    loading, stopping = asyncio.create_task(load), asyncio.create_task(stopped())
    try:
        await asyncio.wait([loading, stopping], return_when=asyncio.FIRST_COMPLETED)
    finally:
        stopping.cancel()
        # A cancellation can be lost if it comes just as an HTTP request ends, so it is repeated.
        while loading.cancel():
            await asyncio.wait([loading], timeout=RETRY_SECONDS)
    if not loading.cancelled():
        loading.result()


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
        pause = hang_seconds / PROBES_PER_TIMEOUT if failing_since is None else RETRY_SECONDS
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(pause):
                await replica.wakeup.wait()
        replica.wakeup.clear()
        if replica.state is not State.LOADED:
            return None
        if replica.phase is Phase.BROKEN:
            return replica.fault
        if replica.phase is not Phase.SUSPECT and not worker.connection.is_watched:
            continue
        try:
            async with asyncio.timeout(hang_seconds):
                await worker.connection.probe()
        except TimeoutError:
            return f"it has not answered for {hang_seconds:g} s"
        except BackendError as error:
            replica.on(Event.PROBE_FAILED)
            failing_since = failing_since or time.monotonic()
            # For a process of ours, wait: if it is dying, its exit will give a better reason.
            if worker.spec.urls or time.monotonic() - failing_since > hang_seconds:
                return str(error)
        else:
            failing_since = None
            if replica.phase is Phase.SUSPECT:
                replica.on(Event.PROBE_PASSED)
                recovered()
