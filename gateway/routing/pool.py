"""The owner of all workers. It carries out what the policy decides."""

import asyncio
import math
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Hashable, Iterable, Mapping
from contextlib import asynccontextmanager
from typing import cast

from backends.errors import WorkerLost, WorkerRefused, WorkerStalled
from backends.placement import Memory
from backends.spec import WorkerSpec
from backends.worker import Worker
from gateway.chat.errors import GatewayError, worker_error
from gateway.routing.group import Group, Waiter
from gateway.routing.lives import Lives, crash_loop_error
from gateway.routing.policy import Limits, State, decide
from gateway.settings import Settings

RETRY_AFTER_SECONDS = 5


class Pool:
    def __init__(self, settings: Settings, specs: Iterable[WorkerSpec], on_load: Callable[[str, float], None]) -> None:
        self._settings = settings
        self._groups: dict[Hashable, Group] = {}
        self._active: dict[Group, None] = {}
        self._capacity: dict[str, int] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._closed = False
        self._change = asyncio.Event()
        self._lives = Lives(settings, self._advance, self._see_memory, on_load)
        self.configure(specs)

    @property
    def groups(self) -> list[Group]:
        """Those of the presets, and any that are still draining."""
        return list(dict.fromkeys([*self._groups.values(), *self._active]))

    def group(self, spec: WorkerSpec) -> Group:
        if not (group := self._groups.get(spec.load_key)):
            # The request was resolved before an edit of the presets.
            group = next((old for old in self._active if old.spec.load_key == spec.load_key), None) or Group(spec)
            group.retired = True
        return group

    def configure(self, specs: Iterable[WorkerSpec]) -> None:
        """Workers whose load settings stand are left running. The others stop once they have drained."""
        before, self._groups = self._groups, {}
        for spec in specs:
            key = spec.load_key
            group = self._groups[key] = before.pop(key) if key in before else Group(spec)
            group.spec = spec
        for group in before.values():
            group.retired = True
            for seat in group.seats:
                seat.wanted = False
        if self._active:
            self._advance()

    @asynccontextmanager
    async def lease(
        self, spec: WorkerSpec, *, slot: bool = True, conversation: int | None = None
    ) -> AsyncIterator[Worker]:
        """A loaded worker, which is not stopped until the block ends. With `slot`, one of its slots too."""
        group = self._admitting(spec)
        waiter = Waiter(time.monotonic(), slot, conversation, asyncio.get_running_loop().create_future())
        group.join(waiter)
        self._active[group] = None
        seat = worker = None
        try:
            self._advance()
            seat = await waiter.granted
            if not (worker := seat.worker):
                raise WorkerLost("it stopped just before the request")
            yield worker
            if slot:
                seat.failures = 0
        except WorkerRefused as refusal:
            raise worker_error(refusal.status, refusal.error) from refusal
        except WorkerLost as error:
            if seat and seat.worker is worker:
                seat.doubted, seat.stalled = True, seat.stalled or isinstance(error, WorkerStalled)
                seat.alert.set()
            raise GatewayError(502, f"The worker of {spec.id!r} was lost: {error}", code="worker_lost") from error
        finally:
            group.leave(waiter)
            if waiter.granted.done() and not waiter.granted.cancelled() and not waiter.granted.exception():
                seat = waiter.granted.result()
                seat.busy -= slot
                seat.holders -= not slot
                group.last_used = time.monotonic()
            self._advance()

    def _admitting(self, spec: WorkerSpec) -> Group:
        group = self.group(spec)
        if self._closed:
            raise GatewayError(503, "The gateway is shutting down.")
        if group.waiting >= self._settings.queue_max:
            message = f"{group.waiting} requests already wait for {spec.id!r}. Try again, or raise --queue-max."
            raise GatewayError(429, message, code="queue_full", headers={"retry-after": str(RETRY_AFTER_SECONDS)})
        if group.crash_looping and min(seat.retry_at for seat in group.seats) > time.monotonic():
            raise crash_loop_error(group)
        return group

    async def load(self, spec: WorkerSpec) -> None:
        """Load a worker now, whatever its past failures."""
        for seat in self.group(spec).seats:
            seat.failures, seat.retry_at = 0, 0
        async with self.lease(spec, slot=False):
            pass

    def unload(self, spec: WorkerSpec) -> None:
        """Stop a worker once it has served those who have already come."""
        group = self.group(spec)
        group.leave_after = time.monotonic()
        for seat in group.seats:
            seat.wanted = False
        self._advance()

    def keep_alive(self, spec: WorkerSpec, seconds: float) -> None:
        """Set how long a loaded worker may stay idle. A pinned one stays whatever this says."""
        if (group := self.group(spec)).state is State.LOADED:
            group.keep_alive = seconds
            self._advance()

    async def until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            await self._change.wait()

    async def close(self) -> None:
        self._closed = True
        if self._timer:
            self._timer.cancel()
        for group in self._active:
            group.refuse_all(GatewayError(503, "The gateway is shutting down."))
        await self._lives.end_all(self._active)

    def _advance(self) -> None:
        if self._closed:
            return
        now = time.monotonic()
        for group in self._active:
            group.shed()
            if group.state in (State.UNLOADING, State.UNLOADED):
                group.keep_alive = None
        self._active = {group: None for group in self._active if group.active}
        limits = Limits(self._settings.models_max, self._capacity, self._settings.patience_seconds)
        decisions = decide([group.view() for group in self._active], limits, now)
        for group in cast("list[Group]", decisions.place):
            self._lives.place(group)
        for group, index in cast("list[tuple[Group, int]]", decisions.start):
            self._lives.start(group, group.seats[index])
        for group, reason in cast("dict[Group, str]", decisions.stop).items():
            self._lives.stop(group, reason)
        for group in cast("list[Group]", decisions.refuse):
            message = f"Pinned models leave no room for {group.spec.id!r}. Unpin one, or raise --models-max."
            group.refuse_all(GatewayError(503, message, code="no_room"))
            group.placement = group.needs = None
        for group in self._active:
            group.grant(decisions.cutoffs.get(group, math.inf), now - limits.patience)
        self._change.set()
        self._change.clear()
        if self._timer:
            self._timer.cancel()
        if decisions.wake_at < math.inf:
            self._timer = asyncio.get_running_loop().call_later(decisions.wake_at - now + 0.001, self._advance)

    def _see_memory(self, memory: Mapping[str, Memory]) -> None:
        """What we may use of a pool is what is free, and what our own workers would give back."""
        ours: Counter[str] = Counter()
        for group in self._active:
            for _ in (seat for seat in group.seats if seat.state is not State.UNLOADED):
                ours.update(group.needs)
        self._capacity |= {pool: min(size.total, size.free + ours[pool]) for pool, size in memory.items()}
