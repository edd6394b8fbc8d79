"""One worker's replicas and its queue. Only this package changes them."""

import asyncio
import math
from collections import Counter, OrderedDict
from collections.abc import Hashable, Mapping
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
from gateway.routing.states import SHOWN_AS, Event, Phase, after

CRASH_LOOP = 5
"""Failures in a row, with no answer finished between them."""
FIRST_BACK_OFF, MAX_BACK_OFF, MAX_ATTACH_BACK_OFF = 0.25, 30, 4
REMEMBERED_CONVERSATIONS = 10_000
LOOK_AHEAD = 32
"""How far down the queue to look for a request whose own replica is free."""
STATE_PRECEDENCE = (State.LOADED, State.LOADING, State.UNLOADING, State.UNLOADED)
"""A deployment shows the first of these that one of its replicas is in."""


@dataclass(eq=False)
class Replica:
    """One copy of a worker, which outlasts its loads.

    It owns its phase, which only `on` changes, and the count of the leases on it.
    """

    index: int
    source: str = ""
    """The preset's `url` that it comes from."""
    url: str = ""
    """Empty for an attached replica that stands for a name with no address yet."""
    gone: bool = False
    """DNS no longer lists it, so it finishes what it has and leaves."""
    worker: Worker | None = None
    life: asyncio.Task[None] | None = None
    log: Log = field(default_factory=Log)
    alert: asyncio.Event = field(default_factory=asyncio.Event)
    """Wakes its supervisor."""
    busy: int = 0
    slotless_leases: int = 0
    """Requests that need it loaded and take no slot."""
    conversations: int = 0
    wanted: bool = False
    """It should load even if nobody waits for it."""
    failures: int = 0
    failure: str | None = None
    retry_at: float = 0
    _phase: Phase = field(default=Phase.UNLOADED, init=False)

    def on(self, event: Event) -> None:
        self._phase = after(self._phase, event)

    @property
    def phase(self) -> Phase:
        return self._phase

    @property
    def state(self) -> State:
        return SHOWN_AS[self._phase]

    @property
    def ready(self) -> bool:
        return self._phase is Phase.SERVING and not self.gone

    @property
    def leases(self) -> int:
        return self.busy + self.slotless_leases

    @property
    def slots(self) -> int:
        return self.worker.props.slots if self.worker and self.state is State.LOADED else 0

    def has_room(self, takes_slot: bool) -> bool:
        return self.ready and (self.busy < self.slots or not takes_slot)

    def take(self, takes_slot: bool) -> None:
        if takes_slot:
            self.busy += 1
        else:
            self.slotless_leases += 1

    def release(self, takes_slot: bool) -> None:
        if takes_slot:
            self.busy -= 1
        else:
            self.slotless_leases -= 1

    def alert_to(self, event: Event) -> None:
        """Move, and have the supervisor act on it at once."""
        self.on(event)
        self.alert.set()

    def forget_failures(self) -> None:
        self.failures = 0
        self.retry_at = 0


@dataclass(eq=False)
class Waiter:
    since: float
    takes_slot: bool
    conversation: Hashable | None
    granted: asyncio.Future[Replica]

    @property
    def replica(self) -> Replica | None:
        """The one that it was granted, even if its request was cancelled before it woke."""
        granted = self.granted
        if not granted.done() or granted.cancelled() or granted.exception():
            return None
        return granted.result()


Queue = OrderedDict[Waiter, None]


class Deployment:
    """Owns one worker's replicas, the requests that wait for them, and who is served by which."""

    def __init__(self, spec: WorkerSpec) -> None:
        self.spec = spec
        self.dns_names = [url for url in spec.urls if url.startswith(DNS_PREFIX)]
        attached = [
            Replica(index, url, "" if url in self.dns_names else url)
            for index, url in enumerate(spec.urls)
        ]
        self.replicas = attached or [Replica(index) for index in range(spec.replicas)]
        self.placement: Placement | None = None
        self.placing: asyncio.Task[None] | None = None
        self.needs: Mapping[str, int] | None = None
        self.needs_exclusive_memory = False
        self.retired = False
        """No preset names it any more, so it stops once it has drained."""
        self.leave_after: float | None = None
        self.keep_alive: float | None = None
        """Seconds that a client asked it to stay idle. It replaces the preset's until an unload."""
        self.loaded_at = self.last_used = 0.0
        self.context_size: int | None = None
        self.info: ModelInfo | None = None
        self.counts: Counter[str] = Counter()
        # By whether they take a slot.
        self._queues: dict[bool, Queue] = {True: OrderedDict(), False: OrderedDict()}
        self._affinities: OrderedDict[Hashable, Replica] = OrderedDict()

    @property
    def state(self) -> State:
        states = {replica.state for replica in self.replicas}
        if self.placing:
            states.add(State.LOADING)
        return next(state for state in STATE_PRECEDENCE if state in states)

    @property
    def sole_worker(self) -> Worker | None:
        """The one that a request would get, if there is only one and it is loaded."""
        if len(self.replicas) == 1 and self.replicas[0].ready:
            return self.replicas[0].worker
        return None

    @property
    def waiting(self) -> int:
        return sum(map(len, self._queues.values()))

    @property
    def failure(self) -> str | None:
        if self.state is State.LOADED:
            return None
        return next((replica.failure for replica in self.replicas if replica.failure), None)

    @property
    def retry_at(self) -> float:
        return min(replica.retry_at for replica in self.replicas)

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

    def view(self) -> "DeploymentView[Deployment]":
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
            busy=sum(replica.leases for replica in self.replicas),
            waiting_since=min(
                (next(iter(queue)).since for queue in self._queues.values() if queue), default=None
            ),
            loaded_at=self.loaded_at,
            last_used=self.last_used,
            idle_limit=self.idle_limit,
            leave_after=math.inf if self.retired else self.leave_after,
        )

    def cancel_restarts(self) -> None:
        for replica in self.replicas:
            replica.wanted = False

    def set_addresses(self, source: str, urls: list[str]) -> None:
        """Give each address of a name a replica.

        A name with no address keeps one replica, through which requests fail.
        """
        wanted = self.active and self.leave_after is None and not self.retired
        listed = urls or [""]
        by_url = {replica.url: replica for replica in self.replicas if replica.source == source}
        for url in listed:
            if url in by_url:
                continue
            replica = by_url.pop("", None) or self._add_replica(source)
            replica.url = url
            replica.wanted = wanted
            replica.forget_failures()
            by_url[url] = replica
        for url, replica in by_url.items():
            replica.gone = url not in listed
        self.shed()

    def _add_replica(self, source: str) -> Replica:
        taken = {replica.index for replica in self.replicas}
        replica = Replica(next(index for index in count() if index not in taken), source)
        self.replicas.append(replica)
        return replica

    def shed(self) -> None:
        """Let go of the replicas that are gone, once they have drained."""
        drained = [replica for replica in self.replicas if replica.gone and not replica.leases]
        for replica in drained:
            if replica.state is State.UNLOADED:
                self.replicas.remove(replica)
            elif replica.state is State.LOADED:
                replica.alert_to(Event.STOP)

    def join(self, waiter: Waiter) -> None:
        self._queues[waiter.takes_slot][waiter] = None

    def leave(self, waiter: Waiter) -> None:
        self._queues[waiter.takes_slot].pop(waiter, None)

    def refuse_all(self, error: GatewayError) -> None:
        for queue in self._queues.values():
            while queue:
                waiter, _ = queue.popitem(last=False)
                if not waiter.granted.done():
                    waiter.granted.set_exception(error)

    def grant(self, cutoff: float, overdue: float) -> None:
        """Give free slots to those who came by `cutoff`.

        Nobody passes one who came before `overdue`.
        """
        for takes_slot, queue in self._queues.items():
            while queue and next(iter(queue)).since <= cutoff:
                free = [replica for replica in self.replicas if replica.has_room(takes_slot)]
                if not free:
                    break
                waiter = self._next_served(queue, free, cutoff, overdue)
                del queue[waiter]
                if not waiter.granted.done():
                    waiter.granted.set_result(self._assign(waiter, free))

    def _next_served(
        self, queue: Queue, free: list[Replica], cutoff: float, overdue: float
    ) -> Waiter:
        """The earliest that would lose no cached prefix on a free replica, or else the first."""
        first = next(iter(queue))
        if len(self.replicas) == 1 or first.since <= overdue:
            return first
        for waiter in islice(queue, LOOK_AHEAD):
            affinity = self._affinities.get(waiter.conversation)
            keeps_its_prefix = affinity is None or affinity in free
            if keeps_its_prefix and waiter.since <= cutoff:
                return waiter
        return first

    def _assign(self, waiter: Waiter, free: list[Replica]) -> Replica:
        """The replica with the conversation's prefix if that is free, or else the least busy."""
        replica = self._affinities.get(waiter.conversation)
        if replica is None or replica not in free:
            replica = min(free, key=lambda other: (other.busy / other.slots, other.conversations))
        if waiter.conversation is not None and len(self.replicas) > 1:
            self._remember(waiter.conversation, replica)
        replica.take(waiter.takes_slot)
        return replica

    def _remember(self, conversation: Hashable, replica: Replica) -> None:
        if self._affinities.get(conversation) is not replica:
            replica.conversations += 1
        self._affinities[conversation] = replica
        self._affinities.move_to_end(conversation)
        if len(self._affinities) > REMEMBERED_CONVERSATIONS:
            self._affinities.popitem(last=False)

    def note_failure(self, replica: Replica, cause: str, now: float) -> None:
        replica.failure = cause
        replica.failures += 1
        longest = MAX_ATTACH_BACK_OFF if self.spec.urls else MAX_BACK_OFF
        doublings = min(replica.failures - 1, 10)
        replica.retry_at = now + min(FIRST_BACK_OFF * 2**doublings, longest)
        always_retried = bool(self.spec.urls) or self.spec.pin
        given_up = replica.failures >= CRASH_LOOP and not always_retried
        if self.retired or given_up:
            replica.wanted = False
