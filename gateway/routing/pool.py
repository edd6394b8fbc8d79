"""The owner of all workers. It carries out what the policy decides."""

import asyncio
import math
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Hashable, Iterable, Mapping
from contextlib import asynccontextmanager, suppress

from backends.errors import BackendError, WorkerBroken, WorkerLost, WorkerStalled
from backends.hardware.memory import Memory
from backends.job import running_jobs
from backends.spec import WorkerSpec
from backends.workers.worker import Worker
from gateway.chat.errors import GatewayError, NoRoomYet, Unavailable
from gateway.routing.crashes import crash_refusal
from gateway.routing.deployment import Deployment
from gateway.routing.factory import WorkerFactory
from gateway.routing.lifecycle import Lifecycle, crash_loop_error
from gateway.routing.policy import Decisions, Limits, State, decide
from gateway.routing.queue import Waiter
from gateway.routing.replica import Replica
from gateway.routing.slow_loads import SlowLoads
from gateway.routing.states import Event
from gateway.routing.ticket import Claim, Ticket
from gateway.settings import Settings

RETRY_AFTER_SECONDS = 5


class Pool:
    """Owns the deployments, the limits on them, and the timer for the policy's next run.

    Every change ends in `_advance`, which asks the policy and carries out its answer.
    """

    def __init__(
        self, settings: Settings, factory: WorkerFactory, on_load: Callable[[str, float], None]
    ) -> None:
        self._settings = settings
        self.models_max = settings.models_max
        self._deployments: dict[Hashable, Deployment] = {}
        self._active: dict[Deployment, None] = {}
        self._capacity: dict[str, int] = {}
        self._key_slots_taken: Counter[str] = Counter()
        self._counting: dict[Claim, asyncio.Task[None]] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._closed = False
        self._change = asyncio.Event()
        self.on_never_loaded: Callable[[WorkerSpec, str], None] = lambda *_: None
        """Told the cause when a worker fails to load, if it has never loaded."""
        self._lifecycle = Lifecycle(
            factory,
            settings.hang_seconds,
            self._advance,
            self._see_memory,
            on_load,
            self._failed_to_load,
        )
        self._slow_loads = SlowLoads(settings, self._failed_to_load)

    @property
    def deployments(self) -> list[Deployment]:
        """Those of the presets, and any that are still draining."""
        return list(dict.fromkeys([*self._deployments.values(), *self._active]))

    def find(self, spec: WorkerSpec) -> Deployment | None:
        """None for a preset that an edit has since removed."""
        return self._deployments.get(spec.load_key)

    def configure(self, specs: Iterable[WorkerSpec], models_max: int | None = None) -> None:
        """Workers whose load settings stand are left running. The others drain and stop.

        A lower `models_max` stops nothing by itself; the next load makes the room.
        """
        if models_max is not None:
            self.models_max = models_max
        before, self._deployments = self._deployments, {}
        for spec in specs:
            deployment = before.pop(spec.load_key, None) or Deployment(spec)
            deployment.spec = spec
            self._deployments[spec.load_key] = deployment
        for deployment in before.values():
            deployment.retired = True
            deployment.cancel_restarts()
        self.pardon_requests()
        if self._active:
            self._advance()

    def pardon_requests(self) -> None:
        """Try again the requests that have crashed a worker, since the cause may be mended."""
        for deployment in self._deployments.values():
            deployment.crashes.pardon()

    @asynccontextmanager
    async def lease(self, spec: WorkerSpec, ticket: Ticket) -> AsyncIterator[Worker]:
        """A loaded worker, which stays until the block ends, and what else the ticket asks for."""
        if running := self.find(spec):
            await running.leave_if_files_changed(ticket.since)
        deployment = self._admitting(spec, ticket)
        as_suspect = deployment.crashes.is_suspect(ticket.body_hash)
        if as_suspect:
            ticket.takes_slot = ticket.alone = True
        waiter = Waiter(ticket, asyncio.get_running_loop().create_future())
        deployment.admission.queue_of(ticket).join(waiter)
        self._active[deployment] = None
        replica = worker = None
        try:
            self._advance()
            replica = await waiter.granted
            if not (worker := replica.worker):
                raise WorkerLost("it stopped just before the request")
            if deployment.crashes.is_guilty(ticket.body_hash):
                raise crash_refusal(spec.id)
            await worker.files.check()
            yield worker
            if ticket.takes_slot:
                replica.failures = 0
                deployment.crashes.clear(ticket.body_hash)
        except WorkerLost as error:
            if replica and worker and await _report_loss(replica, worker, error):
                deployment.crashes.note_crash(ticket.body_hash, as_suspect)
                if as_suspect:
                    await self._excuse(replica, worker)
                    raise crash_refusal(spec.id) from error
            raise
        finally:
            deployment.admission.queue_of(ticket).leave(waiter)
            if granted := waiter.replica:
                granted.release(ticket)
                if ticket.takes_slot:
                    self._key_slots_taken[ticket.key] -= 1
                deployment.last_used = time.monotonic()
            self._advance()

    def require_room(self, ticket: Ticket) -> None:
        """For a claim that was not known when its lease was granted. Raises NoRoomYet."""
        for deployment in self._active:
            for replica in deployment.replicas:
                if ticket in replica.running and not replica.can_hold(replica.running):
                    raise NoRoomYet

    async def _excuse(self, replica: Replica, worker: Worker) -> None:
        """The two crashes that a request caused do not count towards a crash loop."""
        await self.until(lambda: replica.worker is not worker)
        replica.failures = max(replica.failures - 2, 0)
        replica.retry_at = 0

    def _admitting(self, spec: WorkerSpec, ticket: Ticket) -> Deployment:
        if self._closed:
            raise GatewayError(503, "The gateway is shutting down.")
        deployment = self.find(spec) or self._retired_deployment(spec)
        if deployment.crashes.is_guilty(ticket.body_hash):
            raise crash_refusal(spec.id)
        if self._is_full(deployment, ticket):
            message = (
                f"{deployment.waiting} requests already wait for {spec.id!r}. "
                "Try again, or raise --queue-max."
            )
            headers = {"retry-after": str(RETRY_AFTER_SECONDS)}
            raise Unavailable(429, message, code="queue_full", headers=headers)
        if deployment.crash_looping and deployment.retry_at > time.monotonic():
            raise crash_loop_error(deployment)
        return deployment

    def _is_full(self, deployment: Deployment, ticket: Ticket) -> bool:
        """A key that fills the queue does not shut out the others, nor a turn that has begun."""
        places = self._settings.queue_max
        if deployment.waiting < places or ticket.was_granted:
            return False
        return deployment.admission.queue_of(ticket).has_its_share(ticket, places)

    def _retired_deployment(self, spec: WorkerSpec) -> Deployment:
        """For a request that was resolved before an edit of the presets."""
        for draining in self._active:
            if draining.spec.load_key == spec.load_key:
                return draining
        deployment = Deployment(spec)
        deployment.retired = True
        return deployment

    async def load(self, spec: WorkerSpec) -> None:
        """Load a worker now, whatever its past failures."""
        if deployment := self.find(spec):
            deployment.crashes.pardon()
            for replica in deployment.replicas:
                replica.forget_failures()
        # A worker that is lost just after its load has still been loaded.
        with suppress(WorkerLost):
            async with self.lease(spec, Ticket(takes_slot=False)):
                pass

    def unload(self, spec: WorkerSpec) -> None:
        """Stop a worker once it has served those who have already come.

        A fetch is cancelled, and so is a load that does not end soon.
        """
        if deployment := self.find(spec):
            for job in running_jobs():
                if deployment.placing and job.owner == deployment.spec.id:
                    job.cancel()
            deployment.leave_after = deployment.unload_asked_at = time.monotonic()
            deployment.cancel_restarts()
            self._advance()

    def keep_alive(self, spec: WorkerSpec, seconds: float) -> None:
        """Set how long a loaded worker may stay idle. A pinned one stays whatever this says."""
        deployment = self.find(spec)
        if deployment and deployment.state is State.LOADED:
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
            deployment.admission.refuse_all(GatewayError(503, "The gateway is shutting down."))
        await self._lifecycle.end_all(self._active)

    def _advance(self) -> None:
        if self._closed:
            return
        now = time.monotonic()
        for deployment in self._active:
            deployment.shed()
            if deployment.state in (State.UNLOADING, State.UNLOADED):
                deployment.keep_alive = None
            if not deployment.active:  # Its requests may have left while it was being placed.
                deployment.placement = deployment.needs = deployment.leave_after = None
        self._active = {deployment: None for deployment in self._active if deployment.active}
        limits = Limits(self.models_max, self._capacity, self._settings.patience_seconds)
        decisions = decide([deployment.view() for deployment in self._active], limits, now)
        self._carry_out(decisions)
        # Oldest first, since a key's slots may be wanted at several workers.
        for deployment in sorted(self._active, key=lambda each: each.admission.waiting_since or 0):
            cutoff = decisions.cutoffs.get(deployment, math.inf)
            deployment.admission.grant(cutoff, now - limits.patience, self._key_slots_taken)
            for claim, worker in deployment.admission.doubtful.items():
                if claim not in self._counting:
                    self._counting[claim] = asyncio.create_task(self._count(claim, worker))
        ends = [self._slow_loads.end_waits(deployment, now) for deployment in self._active]
        wake_at = min([decisions.wake_at, *ends])
        self._change.set()
        self._change.clear()
        if self._timer:
            self._timer.cancel()
        if wake_at < math.inf:
            loop = asyncio.get_running_loop()
            self._timer = loop.call_later(wake_at - now + 0.001, self._advance)

    def _failed_to_load(self, deployment: Deployment, cause: str) -> None:
        """The listener runs after the pool's own step, and before the refused requests wake."""
        if not deployment.counts["load"] and deployment.leave_after is None:
            asyncio.get_running_loop().call_soon(self.on_never_loaded, deployment.spec, cause)

    async def _count(self, claim: Claim, worker: Worker) -> None:
        """If it fails, the upper bound stays, and the turn itself reports the fault."""
        assert claim.count
        try:
            with suppress(BackendError):
                tokens = await claim.count(worker)
                # The worker refuses such a prompt at once, so nobody need make room for it.
                claim.prompt = 0 if tokens >= worker.props.context_size else tokens
        finally:
            claim.count = None
            del self._counting[claim]
            self._advance()

    def _carry_out(self, decisions: Decisions[Deployment]) -> None:
        for deployment in decisions.place:
            self._lifecycle.place(deployment)
        for deployment, index in decisions.start:
            self._lifecycle.start(deployment, deployment.replicas[index])
        for deployment, reason in decisions.stop.items():
            self._lifecycle.stop(deployment, reason)
        for deployment in decisions.refuse:
            message = (
                f"Pinned models leave no room for {deployment.spec.id!r}. "
                "Unpin one, or raise --models-max."
            )
            deployment.admission.refuse_all(Unavailable(503, message, code="no_room"))
            deployment.placement = deployment.needs = None

    def _see_memory(self, memory: Mapping[str, Memory]) -> None:
        """What we may use of a pool is what is free, and what our own workers would give back."""
        ours: Counter[str] = Counter()
        for deployment in self._active:
            for replica in deployment.replicas:
                if replica.state is not State.UNLOADED:
                    ours.update(deployment.needs)
        self._capacity |= {
            pool: min(size.total, size.free + ours[pool]) for pool, size in memory.items()
        }


async def _report_loss(replica: Replica, worker: Worker, error: WorkerLost) -> bool:
    """Tell the replica's supervisor, and return whether the worker has crashed."""
    is_current = replica.worker is worker
    if isinstance(error, WorkerBroken):
        if is_current:
            replica.needs_trial = not isinstance(error, WorkerStalled)
            replica.condemn(str(error))
        return False
    if is_current:
        replica.alert_to(Event.REQUEST_FAILED)
    # A file that shrinks under a worker kills it, by no fault of the request.
    await worker.files.check()
    crashed = await worker.crashed()
    replica.needs_trial |= crashed
    return crashed
