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
from backends.placement.plan import Placement
from backends.spec import WorkerSpec
from backends.workers.worker import Worker
from gateway.chat.errors import GatewayError, NoRoomYet, Unavailable
from gateway.routing.cards import best_placement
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

    Every change ends in `_schedule`, which asks the policy and carries out its answer. Only the
    active deployments take part: those that are loaded, are to be restarted or have requests.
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
        """Called with the cause when a worker that has never loaded fails to load."""
        self._lifecycle = Lifecycle(
            factory,
            settings.hang_seconds,
            self._schedule,
            self._choose_placement,
            self._neighbours,
            on_load,
            self._failed_to_load,
        )
        self._slow_loads = SlowLoads(settings, self._failed_to_load)

    @property
    def deployments(self) -> list[Deployment]:
        """The presets' deployments, and any removed ones that are still draining."""
        return list(dict.fromkeys([*self._deployments.values(), *self._active]))

    def find(self, spec: WorkerSpec) -> Deployment | None:
        """None for a preset that an edit has since removed."""
        return self._deployments.get(spec.load_key)

    def configure(self, specs: Iterable[WorkerSpec], models_max: int | None = None) -> None:
        """Apply an edit. Workers whose load settings are unchanged go on, and the others drain.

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
        self.unblock_requests()
        if self._active:
            self._schedule()

    def unblock_requests(self) -> None:
        """Accept the requests that have crashed a worker again, since the cause may be fixed."""
        for deployment in self._deployments.values():
            deployment.crashes.unblock_all()

    @asynccontextmanager
    async def lease(self, spec: WorkerSpec, ticket: Ticket) -> AsyncIterator[Worker]:
        """Wait for a loaded worker, and for the slot and the room that the ticket asks for.

        The worker is not evicted until the block ends. A `WorkerLost` that is raised in the block
        is reported to the worker's supervisor.
        """
        if running := self.find(spec):
            await running.unload_if_files_changed(ticket.since)
        deployment = self._accepting_deployment(spec, ticket)
        as_suspect = deployment.crashes.is_suspect(ticket.body_hash)
        if as_suspect:
            ticket.takes_slot = ticket.alone = True
        waiter = Waiter(ticket, asyncio.get_running_loop().create_future())
        deployment.admission.queue_of(ticket).join(waiter)
        self._active[deployment] = None
        replica = worker = None
        try:
            self._schedule()
            replica = await waiter.granted
            if not (worker := replica.worker):
                raise WorkerLost("it stopped just before the request")
            if deployment.crashes.is_blocked(ticket.body_hash):
                raise crash_refusal(spec.id)
            await worker.files.check()
            yield worker
            if ticket.takes_slot:
                replica.failures = 0
                deployment.crashes.forget(ticket.body_hash)
        except WorkerLost as error:
            if replica and worker and await _report_loss(replica, worker, error):
                deployment.crashes.note_crash(ticket.body_hash, as_suspect)
                if as_suspect:
                    await self._discount_crashes(replica, worker)
                    raise crash_refusal(spec.id) from error
            raise
        finally:
            deployment.admission.queue_of(ticket).leave(waiter)
            if granted := waiter.replica:
                granted.release(ticket)
                if ticket.takes_slot:
                    self._key_slots_taken[ticket.key] -= 1
                deployment.last_used = time.monotonic()
            self._schedule()

    def require_room(self, ticket: Ticket) -> None:
        """Raise NoRoomYet if a claim that was set after its lease was granted does not fit."""
        for deployment in self._active:
            for replica in deployment.replicas:
                if ticket in replica.running and not replica.can_hold(replica.running):
                    raise NoRoomYet

    async def _discount_crashes(self, replica: Replica, worker: Worker) -> None:
        """The two crashes that a request caused do not count towards a crash loop."""
        await self.until(lambda: replica.worker is not worker)
        replica.failures = max(replica.failures - 2, 0)
        replica.retry_at = 0

    def _accepting_deployment(self, spec: WorkerSpec, ticket: Ticket) -> Deployment:
        """The deployment whose queue the request may join. Raises if the request is refused."""
        if self._closed:
            raise GatewayError(503, "The gateway is shutting down.")
        deployment = self.find(spec) or self._retired_deployment(spec)
        if deployment.crashes.is_blocked(ticket.body_hash):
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
        """A full queue still takes a retry, and a key that holds less than its share."""
        places = self._settings.queue_max
        if deployment.waiting < places or ticket.was_granted:
            return False
        return deployment.admission.queue_of(ticket).has_fair_share(ticket, places)

    def _retired_deployment(self, spec: WorkerSpec) -> Deployment:
        """A deployment for a request that found its preset just before an edit removed it."""
        for draining in self._active:
            if draining.spec.load_key == spec.load_key:
                return draining
        deployment = Deployment(spec)
        deployment.retired = True
        return deployment

    async def load(self, spec: WorkerSpec) -> None:
        """Load a worker now, whatever its past failures."""
        if deployment := self.find(spec):
            deployment.crashes.unblock_all()
            for replica in deployment.replicas:
                replica.forget_failures()
        # A worker that is lost just after its load has still been loaded.
        with suppress(WorkerLost):
            async with self.lease(spec, Ticket(takes_slot=False)):
                pass

    def unload(self, spec: WorkerSpec) -> None:
        """Stop a worker once it has served the requests that have already arrived.

        A fetch is cancelled, and so is a load that does not end soon.
        """
        if deployment := self.find(spec):
            for job in running_jobs():
                if deployment.placing and job.owner == deployment.spec.id:
                    job.cancel()
            deployment.unload_cutoff = deployment.unload_asked_at = time.monotonic()
            deployment.cancel_restarts()
            self._schedule()

    def keep_alive(self, spec: WorkerSpec, seconds: float) -> None:
        """Set how long a loaded worker may stay idle. A pinned one stays whatever this says."""
        deployment = self.find(spec)
        if deployment and deployment.state is State.LOADED:
            deployment.keep_alive = seconds
            self._schedule()

    async def until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            await self._change.wait()

    async def close(self) -> None:
        self._closed = True
        if self._timer:
            self._timer.cancel()
        for deployment in self._active:
            deployment.admission.refuse_all(GatewayError(503, "The gateway is shutting down."))
        await self._lifecycle.close(self._active)

    def _schedule(self) -> None:
        """Start and stop what the policy says, grant leases, and set the timer for the next run."""
        if self._closed:
            return
        now = time.monotonic()
        for deployment in self._active:
            deployment.drop_delisted()
            if deployment.state in (State.UNLOADING, State.UNLOADED):
                deployment.keep_alive = None
            if not deployment.active:  # Its requests may have left while it was being placed.
                deployment.placement = deployment.needs = deployment.unload_cutoff = None
        self._active = {deployment: None for deployment in self._active if deployment.active}
        limits = Limits(self.models_max, self._capacity, self._settings.patience_seconds)
        decisions = decide([deployment.view() for deployment in self._active], limits, now)
        self._carry_out(decisions)
        # Oldest first, since a key's slots may be wanted at several workers.
        for deployment in sorted(self._active, key=lambda each: each.admission.waiting_since or 0):
            cutoff = decisions.cutoffs.get(deployment, math.inf)
            deployment.admission.grant(cutoff, now - limits.patience, self._key_slots_taken)
            for claim, worker in deployment.admission.claims_to_count.items():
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
            self._timer = loop.call_later(wake_at - now + 0.001, self._schedule)

    def _failed_to_load(self, deployment: Deployment, cause: str) -> None:
        """Call `on_never_loaded` soon, so that an edit is undone before its requests try again."""
        if not deployment.counts["load"] and deployment.unload_cutoff is None:
            asyncio.get_running_loop().call_soon(self.on_never_loaded, deployment.spec, cause)

    async def _count(self, claim: Claim, worker: Worker) -> None:
        """Replace a claim's estimate with the exact count. On a failure, the estimate stays."""
        assert claim.count
        try:
            with suppress(BackendError):
                tokens = await claim.count(worker)
                # The worker refuses such a prompt at once, so nobody need make room for it.
                claim.prompt = 0 if tokens >= worker.props.context_size else tokens
        finally:
            claim.count = None
            del self._counting[claim]
            self._schedule()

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

    def _choose_placement(self, deployment: Deployment, placement: Placement) -> Placement:
        self._update_capacity(placement.memory)
        if not placement.single_cards:
            return placement
        others = [other for other in self._active if other is not deployment and other.needs]
        started = sum(1 for each in self._deployments.values() if not each.spec.urls)
        if self.models_max == 1:
            return best_placement(placement, [], self._capacity, may_have_company=False)
        return best_placement(placement, others, self._capacity, may_have_company=started > 1)

    def _neighbours(self, deployment: Deployment) -> dict[str, int]:
        """The bytes that each other model holds on this one's GPUs."""
        pools = deployment.placement.margins if deployment.placement else {}
        held: Counter[str] = Counter()
        for other in self._active:
            copies = sum(replica.state is not State.UNLOADED for replica in other.replicas)
            if other is not deployment and other.needs:
                held[other.spec.id] += copies * sum(other.needs.get(pool, 0) for pool in pools)
        return +held

    def _update_capacity(self, memory: Mapping[str, Memory]) -> None:
        """A memory pool's capacity is what is free, plus what our own workers hold in it."""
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
            replica.needs_self_test = not isinstance(error, WorkerStalled)
            replica.mark_broken(str(error))
        return False
    if is_current:
        replica.notify(Event.REQUEST_FAILED)
    # A file that shrinks under a worker kills it, by no fault of the request.
    await worker.files.check()
    crashed = await worker.crashed()
    replica.needs_self_test |= crashed
    return crashed
