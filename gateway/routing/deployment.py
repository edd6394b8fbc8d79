"""One worker's replicas and its queue. Only the pool changes them."""

import asyncio
import math
from collections import Counter, OrderedDict
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import count, islice

from backends.gguf.info import ModelInfo
from backends.placement.plan import Placement
from backends.spec import WorkerSpec
from backends.workers.log import Log
from backends.workers.worker import Worker
from gateway.chat.errors import GatewayError
from gateway.routing.discovery import DNS_PREFIX
from gateway.routing.policy import DeploymentView, ReplicaView, State

CRASH_LOOP = 5
"""Failures in a row, with no answer finished between them."""
FIRST_BACK_OFF, MAX_BACK_OFF, MAX_ATTACH_BACK_OFF = 0.25, 30, 4
REMEMBERED_CONVERSATIONS = 10_000
LOOK_AHEAD = 32


@dataclass(eq=False)
class Replica:
    """A replica's place in the pool, which outlasts its loads."""

    index: int
    source: str = ""
    """The preset's `url` that it comes from."""
    url: str = ""
    """Empty for an attached replica that stands for a name with no address yet."""
    gone: bool = False
    """DNS no longer lists it, so it finishes what it has and leaves."""
    state: State = State.UNLOADED
    worker: Worker | None = None
    life: asyncio.Task[None] | None = None
    log: Log = field(default_factory=Log)
    alert: asyncio.Event = field(default_factory=asyncio.Event)
    """Wakes its supervisor."""
    suspect: bool = False
    """A request lost it, so it gets no more until it has answered a probe."""
    stalled: bool = False
    busy: int = 0
    slotless_leases: int = 0
    """Requests that need it loaded and take no slot."""
    conversations: int = 0
    wanted: bool = False
    failures: int = 0
    failure: str | None = None
    retry_at: float = 0

    @property
    def ready(self) -> bool:
        return self.state is State.LOADED and not self.suspect and not self.gone

    @property
    def slots(self) -> int:
        return self.worker.props.slots if self.worker and self.state is State.LOADED else 0


@dataclass(eq=False)
class Waiter:
    since: float
    takes_slot: bool
    conversation: int | None
    granted: asyncio.Future[Replica]


class Deployment:
    def __init__(self, spec: WorkerSpec) -> None:
        self.spec = spec
        self.names = [url for url in spec.urls if url.startswith(DNS_PREFIX)]
        attached = [
            Replica(index, url, "" if url in self.names else url)
            for index, url in enumerate(spec.urls)
        ]
        self.replicas = attached or [Replica(index) for index in range(spec.replicas)]
        self.placement: Placement | None = None
        self.placing: asyncio.Task[None] | None = None
        self.needs: Mapping[str, int] | None = None
        self.needs_exclusive_memory = False
        self.retired = False
        self.leave_after: float | None = None
        self.keep_alive: float | None = None
        """Seconds that a client asked it to stay idle. It replaces the preset's until the worker unloads."""
        self.loaded_at = self.last_used = 0.0
        self.context_size: int | None = None
        self.info: ModelInfo | None = None
        self.counts: Counter[str] = Counter()
        # By whether they take a slot.
        self._queues: dict[bool, OrderedDict[Waiter, None]] = {
            True: OrderedDict(),
            False: OrderedDict(),
        }
        self._affinities: OrderedDict[int, Replica] = OrderedDict()

    @property
    def state(self) -> State:
        states = {replica.state for replica in self.replicas} | (
            {State.LOADING} if self.placing else set()
        )
        return next(
            state
            for state in (State.LOADED, State.LOADING, State.UNLOADING, State.UNLOADED)
            if state in states
        )

    @property
    def sole_worker(self) -> Worker | None:
        """The one that a request would get, if there is only one and it is loaded."""
        return (
            self.replicas[0].worker if len(self.replicas) == 1 and self.replicas[0].ready else None
        )

    @property
    def waiting(self) -> int:
        return sum(map(len, self._queues.values()))

    @property
    def failure(self) -> str | None:
        return (
            None
            if self.state is State.LOADED
            else next((replica.failure for replica in self.replicas if replica.failure), None)
        )

    @property
    def crash_looping(self) -> bool:
        return not self.spec.urls and all(
            replica.failures >= CRASH_LOOP for replica in self.replicas
        )

    @property
    def active(self) -> bool:
        return bool(
            self.waiting
            or self.state is not State.UNLOADED
            or any(replica.wanted for replica in self.replicas)
        )

    @property
    def idle_limit(self) -> float:
        if self.spec.urls:
            return math.inf
        if self.keep_alive is not None:
            return self.keep_alive
        return self.spec.sleep_idle_seconds if self.spec.sleep_idle_seconds > 0 else math.inf

    def view(self) -> DeploymentView:
        spec = self.spec
        return DeploymentView(
            key=self,
            replicas=[
                ReplicaView(replica.state, replica.wanted, replica.retry_at)
                for replica in self.replicas
            ],
            needs=self.needs,
            attached=bool(spec.urls),
            pinned=spec.pin and not self.retired,
            needs_exclusive_memory=self.needs_exclusive_memory,
            busy=sum(replica.busy + replica.slotless_leases for replica in self.replicas),
            waiting_since=min(
                (next(iter(queue)).since for queue in self._queues.values() if queue), default=None
            ),
            loaded_at=self.loaded_at,
            last_used=self.last_used,
            idle_limit=self.idle_limit,
            leave_after=math.inf if self.retired else self.leave_after,
        )

    def set_addresses(self, source: str, urls: list[str]) -> None:
        """Give each address of a name a replica. A name with none keeps one replica, through which requests fail."""
        wanted = self.active and self.leave_after is None and not self.retired
        replicas = {replica.url: replica for replica in self.replicas if replica.source == source}
        for url in urls or [""]:
            if url not in replicas:
                if not (replica := replicas.pop("", None)):
                    taken = {replica.index for replica in self.replicas}
                    self.replicas.append(
                        replica := Replica(
                            next(index for index in count() if index not in taken), source
                        )
                    )
                replica.url, replica.wanted, replica.failures, replica.retry_at = url, wanted, 0, 0
                replicas[url] = replica
        for url, replica in replicas.items():
            replica.gone = url not in (urls or [""])
        self.shed()

    def shed(self) -> None:
        """Let go of the replicas that are gone, once they have drained."""
        for replica in [
            replica
            for replica in self.replicas
            if replica.gone and not replica.busy + replica.slotless_leases
        ]:
            if replica.state is State.UNLOADED:
                self.replicas.remove(replica)
            elif replica.state is State.LOADED:
                replica.state = State.UNLOADING
                replica.alert.set()

    def join(self, waiter: Waiter) -> None:
        self._queues[waiter.takes_slot][waiter] = None

    def leave(self, waiter: Waiter) -> None:
        self._queues[waiter.takes_slot].pop(waiter, None)

    def refuse_all(self, error: GatewayError) -> None:
        for queue in self._queues.values():
            while queue:
                if not (granted := queue.popitem(last=False)[0].granted).done():
                    granted.set_exception(error)

    def grant(self, cutoff: float, overdue: float) -> None:
        """Give free slots to those who came by `cutoff`. Nobody passes one who came before `overdue`."""
        for takes_slot, queue in self._queues.items():
            while queue and (first := next(iter(queue))).since <= cutoff:
                free = [
                    replica
                    for replica in self.replicas
                    if replica.ready and (replica.busy < replica.slots or not takes_slot)
                ]
                if not free:
                    break
                candidates = islice(
                    queue, LOOK_AHEAD if len(self.replicas) > 1 and first.since > overdue else 1
                )
                waiter = next(
                    (
                        w
                        for w in candidates
                        if w.since <= cutoff and self._affinity(w) in (*free, None)
                    ),
                    first,
                )
                del queue[waiter]
                if not waiter.granted.done():
                    waiter.granted.set_result(self._assign(waiter, free))

    def _affinity(self, waiter: Waiter) -> Replica | None:
        return None if waiter.conversation is None else self._affinities.get(waiter.conversation)

    def _assign(self, waiter: Waiter, free: list[Replica]) -> Replica:
        """The replica that holds the conversation's prefix if that is free, or else the least busy."""
        home = self._affinity(waiter)
        replica = (
            home
            if home and home in free
            else min(free, key=lambda s: (s.busy / s.slots, s.conversations))
        )
        if waiter.conversation is not None and len(self.replicas) > 1:
            replica.conversations += replica is not home
            self._affinities[waiter.conversation] = replica
            self._affinities.move_to_end(waiter.conversation)
            if len(self._affinities) > REMEMBERED_CONVERSATIONS:
                self._affinities.popitem(last=False)
        replica.busy += waiter.takes_slot
        replica.slotless_leases += not waiter.takes_slot
        return replica

    def note_failure(self, replica: Replica, cause: str, now: float) -> None:
        replica.failure = cause
        replica.failures += 1
        longest = MAX_ATTACH_BACK_OFF if self.spec.urls else MAX_BACK_OFF
        replica.retry_at = now + min(FIRST_BACK_OFF * 2 ** min(replica.failures - 1, 10), longest)
        if self.retired or (
            replica.failures >= CRASH_LOOP and not self.spec.urls and not self.spec.pin
        ):
            replica.wanted = False
