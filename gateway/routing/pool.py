"""The owner of all workers. It carries out what the policy decides."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from backends.errors import BackendError, WorkerLost, WorkerRefused
from backends.gguf_info import GgufInfo
from backends.spec import WorkerSpec
from backends.worker import Worker
from gateway.chat.errors import GatewayError, worker_error
from gateway.routing.policy import State, WorkerView, decide

logger = logging.getLogger(__name__)


@dataclass
class Seat:
    """A worker's place in the pool, which outlasts its loads."""

    spec: WorkerSpec
    state: State = State.UNLOADED
    worker: Worker | None = None
    life: asyncio.Task[None] | None = None
    waiters: dict[asyncio.Future[Worker], float] = field(default_factory=dict)
    busy: int = 0
    last_used: float = 0.0
    context_size: int | None = None
    info: GgufInfo | None = None
    failure: str | None = None

    def view(self) -> WorkerView:
        since = next(iter(self.waiters.values()), None)
        return WorkerView(self.spec.id, self.state, bool(self.spec.urls), self.busy, self.last_used, since)


class Pool:
    def __init__(self, new_worker: Callable[[WorkerSpec], Worker], models_max: int) -> None:
        self._new_worker = new_worker
        self._models_max = models_max
        self.seats: dict[str, Seat] = {}

    @asynccontextmanager
    async def lease(self, spec: WorkerSpec) -> AsyncIterator[Worker]:
        """A loaded worker, which is not evicted until the block ends."""
        seat = self.seats.setdefault(spec.id, Seat(spec))
        granted: asyncio.Future[Worker] = asyncio.get_running_loop().create_future()
        seat.waiters[granted] = time.monotonic()
        try:
            self._advance()
            yield await granted
        except WorkerRefused as refusal:
            raise worker_error(refusal.status, refusal.error) from refusal
        except WorkerLost as error:
            raise GatewayError(502, f"Worker {spec.id!r} was lost: {error}", code="worker_lost") from error
        finally:
            seat.waiters.pop(granted, None)
            if granted.done() and not granted.cancelled() and not granted.exception():
                seat.busy -= 1
                seat.last_used = time.monotonic()
            self._advance()

    async def close(self) -> None:
        for seat in self.seats.values():
            self._refuse(seat, GatewayError(503, "The gateway is shutting down."))
            self._stop(seat)
        await asyncio.gather(*(seat.life for seat in self.seats.values() if seat.life), return_exceptions=True)

    def _advance(self) -> None:
        for seat in self.seats.values():
            if seat.state is State.LOADED and seat.worker:
                for waiter in self._take_waiters(seat):
                    seat.busy += 1
                    waiter.set_result(seat.worker)
        decisions = decide([seat.view() for seat in self.seats.values()], self._models_max)
        for worker_id in decisions.stop:
            self._stop(self.seats[worker_id])
        for worker_id in decisions.start:
            seat = self.seats[worker_id]
            seat.state = State.LOADING
            seat.life = asyncio.create_task(self._live(seat))

    def _stop(self, seat: Seat) -> None:
        if seat.life and seat.state in (State.LOADING, State.LOADED):
            seat.state = State.UNLOADING
            seat.life.cancel()

    async def _live(self, seat: Seat) -> None:
        """One life of a worker, from its start to its stop."""
        name, began = seat.spec.id, time.monotonic()
        worker = seat.worker = self._new_worker(seat.spec)
        try:
            logger.info("loading %s", name)
            await worker.start()
            logger.info("loaded %s in %.1f s", name, time.monotonic() - began)
            seat.state, seat.failure, seat.context_size = State.LOADED, None, worker.props.context_size
            seat.info = worker.info
            self._advance()
            seat.failure = await worker.lost()
            logger.error("lost %s: %s", name, seat.failure)
        except Exception as error:
            seat.failure = str(error)
            logger.error("cannot load %s: %s", name, error, exc_info=not isinstance(error, BackendError))
            self._refuse(seat, GatewayError(502, f"Cannot load {name!r}: {error}", code="model_load_failed"))
        finally:
            seat.state = State.UNLOADING
            await worker.stop()
            seat.state, seat.worker = State.UNLOADED, None
            self._advance()

    def _refuse(self, seat: Seat, error: GatewayError) -> None:
        for waiter in self._take_waiters(seat):
            waiter.set_exception(error)

    @staticmethod
    def _take_waiters(seat: Seat) -> list[asyncio.Future[Worker]]:
        waiters, seat.waiters = seat.waiters, {}
        return [waiter for waiter in waiters if not waiter.done()]
