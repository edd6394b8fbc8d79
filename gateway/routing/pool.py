"""The owner of all workers. It carries out what the policy decides."""

import asyncio
import math
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Hashable, Iterable, Mapping
from contextlib import asynccontextmanager
from typing import cast

from backends.errors import WorkerLost, WorkerRefused, WorkerStalled
from backends.hardware.memory import Memory
from backends.spec import WorkerSpec
from backends.workers.worker import Worker
from gateway.chat.errors import GatewayError, worker_error
from gateway.routing.deployment import Deployment, Waiter
from gateway.routing.lifecycle import Lifecycle, crash_loop_error
from gateway.routing.policy import Limits, State, decide
from gateway.settings import Settings

RETRY_AFTER_SECONDS = 5


class Pool:
    def __init__(
        self, settings: Settings, specs: Iterable[WorkerSpec], on_load: Callable[[str, float], None]
    ) -> None:
        self._settings = settings
        self._deployments: dict[Hashable, Deployment] = {}
        self._active: dict[Deployment, None] = {}
        self._capacity: dict[str, int] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._closed = False
        self._change = asyncio.Event()
        self._lifecycle = Lifecycle(settings, self._advance, self._see_memory, on_load)
        self.configure(specs)

    @property
    def deployments(self) -> list[Deployment]:
        """Those of the presets, and any that are still draining."""
        return list(dict.fromkeys([*self._deployments.values(), *self._active]))

    def find(self, spec: WorkerSpec) -> Deployment | None:
        """None for a preset that an edit has since removed."""
        return self._deployments.get(spec.load_key)

    def deployment(self, spec: WorkerSpec) -> Deployment:
        if not (deployment := self._deployments.get(spec.load_key)):
            # The request was resolved before an edit of the presets.
            deployment = next(
                (old for old in self._active if old.spec.load_key == spec.load_key), None
            ) or Deployment(spec)
            deployment.retired = True
        return deployment

    def configure(self, specs: Iterable[WorkerSpec]) -> None:
        """Workers whose load settings stand are left running. The others stop once they have drained."""
        before, self._deployments = self._deployments, {}
        for spec in specs:
            key = spec.load_key
            deployment = self._deployments[key] = (
                before.pop(key) if key in before else Deployment(spec)
            )
            deployment.spec = spec
        for deployment in before.values():
            deployment.retired = True
            for replica in deployment.replicas:
                replica.wanted = False
        if self._active:
            self._advance()

    @asynccontextmanager
    async def lease(
        self, spec: WorkerSpec, *, slot: bool = True, conversation: int | None = None
    ) -> AsyncIterator[Worker]:
        """A loaded worker, which is not stopped until the block ends. With `slot`, one of its slots too."""
        deployment = self._admitting(spec)
        waiter = Waiter(
            time.monotonic(), slot, conversation, asyncio.get_running_loop().create_future()
        )
        deployment.join(waiter)
        self._active[deployment] = None
        replica = worker = None
        try:
            self._advance()
            replica = await waiter.granted
            if not (worker := replica.worker):
                raise WorkerLost("it stopped just before the request")
            yield worker
            if slot:
                replica.failures = 0
        except WorkerRefused as refusal:
            raise worker_error(refusal.status, refusal.error) from refusal
        except WorkerLost as error:
            if replica and replica.worker is worker:
                replica.suspect, replica.stalled = (
                    True,
                    replica.stalled or isinstance(error, WorkerStalled),
                )
                replica.alert.set()
            raise GatewayError(
                502, f"The worker of {spec.id!r} was lost: {error}", code="worker_lost"
            ) from error
        finally:
            deployment.leave(waiter)
            if (
                waiter.granted.done()
                and not waiter.granted.cancelled()
                and not waiter.granted.exception()
            ):
                replica = waiter.granted.result()
                replica.busy -= slot
                replica.slotless_leases -= not slot
                deployment.last_used = time.monotonic()
            self._advance()

    def _admitting(self, spec: WorkerSpec) -> Deployment:
        deployment = self.deployment(spec)
        if self._closed:
            raise GatewayError(503, "The gateway is shutting down.")
        if deployment.waiting >= self._settings.queue_max:
            message = f"{deployment.waiting} requests already wait for {spec.id!r}. Try again, or raise --queue-max."
            raise GatewayError(
                429, message, code="queue_full", headers={"retry-after": str(RETRY_AFTER_SECONDS)}
            )
        if (
            deployment.crash_looping
            and min(replica.retry_at for replica in deployment.replicas) > time.monotonic()
        ):
            raise crash_loop_error(deployment)
        return deployment

    async def load(self, spec: WorkerSpec) -> None:
        """Load a worker now, whatever its past failures."""
        for replica in self.deployment(spec).replicas:
            replica.failures, replica.retry_at = 0, 0
        async with self.lease(spec, slot=False):
            pass

    def unload(self, spec: WorkerSpec) -> None:
        """Stop a worker once it has served those who have already come."""
        deployment = self.deployment(spec)
        deployment.leave_after = time.monotonic()
        for replica in deployment.replicas:
            replica.wanted = False
        self._advance()

    def keep_alive(self, spec: WorkerSpec, seconds: float) -> None:
        """Set how long a loaded worker may stay idle. A pinned one stays whatever this says."""
        if (deployment := self.deployment(spec)).state is State.LOADED:
            deployment.keep_alive = seconds
            self._advance()

    async def until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            await self._change.wait()

    async def close(self) -> None:
        self._closed = True
        if self._timer:
            self._timer.cancel()
        for deployment in self._active:
            deployment.refuse_all(GatewayError(503, "The gateway is shutting down."))
        await self._lifecycle.end_all(self._active)

    def _advance(self) -> None:
        if self._closed:
            return
        now = time.monotonic()
        for deployment in self._active:
            deployment.shed()
            if deployment.state in (State.UNLOADING, State.UNLOADED):
                deployment.keep_alive = None
        self._active = {deployment: None for deployment in self._active if deployment.active}
        limits = Limits(self._settings.models_max, self._capacity, self._settings.patience_seconds)
        decisions = decide([deployment.view() for deployment in self._active], limits, now)
        for deployment in cast("list[Deployment]", decisions.place):
            self._lifecycle.place(deployment)
        for deployment, index in cast("list[tuple[Deployment, int]]", decisions.start):
            self._lifecycle.start(deployment, deployment.replicas[index])
        for deployment, reason in cast("dict[Deployment, str]", decisions.stop).items():
            self._lifecycle.stop(deployment, reason)
        for deployment in cast("list[Deployment]", decisions.refuse):
            message = f"Pinned models leave no room for {deployment.spec.id!r}. Unpin one, or raise --models-max."
            deployment.refuse_all(GatewayError(503, message, code="no_room"))
            deployment.placement = deployment.needs = None
        for deployment in self._active:
            deployment.grant(decisions.cutoffs.get(deployment, math.inf), now - limits.patience)
        self._change.set()
        self._change.clear()
        if self._timer:
            self._timer.cancel()
        if decisions.wake_at < math.inf:
            self._timer = asyncio.get_running_loop().call_later(
                decisions.wake_at - now + 0.001, self._advance
            )

    def _see_memory(self, memory: Mapping[str, Memory]) -> None:
        """What we may use of a pool is what is free, and what our own workers would give back."""
        ours: Counter[str] = Counter()
        for deployment in self._active:
            for _ in (
                replica for replica in deployment.replicas if replica.state is not State.UNLOADED
            ):
                ours.update(deployment.needs)
        self._capacity |= {
            pool: min(size.total, size.free + ours[pool]) for pool, size in memory.items()
        }
