"""One worker's replicas and its queue. Only the pool changes them."""

import asyncio
import math
from collections import Counter, OrderedDict
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import count, islice

from backends.gguf_info import GgufInfo
from backends.log import Log
from backends.placement import Placement
from backends.spec import WorkerSpec
from backends.worker import Worker
from gateway.chat.errors import GatewayError
from gateway.routing.discovery import DNS_PREFIX
from gateway.routing.policy import GroupView, SeatView, State

CRASH_LOOP = 5
"""Failures in a row, with no answer finished between them."""
FIRST_BACK_OFF, MAX_BACK_OFF, MAX_ATTACH_BACK_OFF = 0.25, 30, 4
REMEMBERED_CONVERSATIONS = 10_000
LOOK_AHEAD = 32


@dataclass(eq=False)
class Seat:
    """A replica's place in the pool, which outlasts its loads."""

    index: int
    source: str = ""
    """The preset's `url` that it comes from."""
    url: str = ""
    """Empty for an attached seat that stands for a name with no address yet."""
    gone: bool = False
    """DNS no longer lists it, so it finishes what it has and leaves."""
    state: State = State.UNLOADED
    worker: Worker | None = None
    life: asyncio.Task[None] | None = None
    log: Log = field(default_factory=Log)
    alert: asyncio.Event = field(default_factory=asyncio.Event)
    """Wakes its supervisor."""
    doubted: bool = False
    """A request lost it, so it gets no more until it has answered a probe."""
    stalled: bool = False
    busy: int = 0
    holders: int = 0
    """Requests that need it loaded and take no slot."""
    conversations: int = 0
    wanted: bool = False
    failures: int = 0
    failure: str | None = None
    retry_at: float = 0

    @property
    def ready(self) -> bool:
        return self.state is State.LOADED and not self.doubted and not self.gone

    @property
    def slots(self) -> int:
        return self.worker.props.slots if self.worker and self.state is State.LOADED else 0


@dataclass(eq=False)
class Waiter:
    since: float
    takes_slot: bool
    conversation: int | None
    granted: asyncio.Future[Seat]


class Group:
    def __init__(self, spec: WorkerSpec) -> None:
        self.spec = spec
        self.names = [url for url in spec.urls if url.startswith(DNS_PREFIX)]
        attached = [Seat(index, url, "" if url in self.names else url) for index, url in enumerate(spec.urls)]
        self.seats = attached or [Seat(index) for index in range(spec.replicas)]
        self.placement: Placement | None = None
        self.placing: asyncio.Task[None] | None = None
        self.needs: Mapping[str, int] | None = None
        self.alone = False
        self.retired = False
        self.leave_after: float | None = None
        self.keep_alive: float | None = None
        """Seconds that a client asked it to stay idle. It replaces the preset's until the worker unloads."""
        self.loaded_at = self.last_used = 0.0
        self.context_size: int | None = None
        self.info: GgufInfo | None = None
        self.counts: Counter[str] = Counter()
        # By whether they take a slot.
        self._queues: dict[bool, OrderedDict[Waiter, None]] = {True: OrderedDict(), False: OrderedDict()}
        self._homes: OrderedDict[int, Seat] = OrderedDict()

    @property
    def state(self) -> State:
        states = {seat.state for seat in self.seats} | ({State.LOADING} if self.placing else set())
        return next(
            state for state in (State.LOADED, State.LOADING, State.UNLOADING, State.UNLOADED) if state in states
        )

    @property
    def sole_worker(self) -> Worker | None:
        """The one that a request would get, if there is only one and it is loaded."""
        return self.seats[0].worker if len(self.seats) == 1 and self.seats[0].ready else None

    @property
    def waiting(self) -> int:
        return sum(map(len, self._queues.values()))

    @property
    def failure(self) -> str | None:
        return None if self.state is State.LOADED else next((seat.failure for seat in self.seats if seat.failure), None)

    @property
    def crash_looping(self) -> bool:
        return not self.spec.urls and all(seat.failures >= CRASH_LOOP for seat in self.seats)

    @property
    def active(self) -> bool:
        return bool(self.waiting or self.state is not State.UNLOADED or any(seat.wanted for seat in self.seats))

    @property
    def idle_limit(self) -> float:
        if self.spec.urls:
            return math.inf
        if self.keep_alive is not None:
            return self.keep_alive
        return self.spec.sleep_idle_seconds if self.spec.sleep_idle_seconds > 0 else math.inf

    def view(self) -> GroupView:
        spec = self.spec
        return GroupView(
            key=self,
            seats=[SeatView(seat.state, seat.wanted, seat.retry_at) for seat in self.seats],
            needs=self.needs,
            attached=bool(spec.urls),
            pinned=spec.pin and not self.retired,
            alone=self.alone,
            busy=sum(seat.busy + seat.holders for seat in self.seats),
            waiting_since=min((next(iter(queue)).since for queue in self._queues.values() if queue), default=None),
            loaded_at=self.loaded_at,
            last_used=self.last_used,
            idle_limit=self.idle_limit,
            leave_after=math.inf if self.retired else self.leave_after,
        )

    def reseat(self, source: str, urls: list[str]) -> None:
        """Give each address of a name a seat. A name with none keeps one seat, through which requests fail."""
        wanted = self.active and self.leave_after is None and not self.retired
        seats = {seat.url: seat for seat in self.seats if seat.source == source}
        for url in urls or [""]:
            if url not in seats:
                if not (seat := seats.pop("", None)):
                    taken = {seat.index for seat in self.seats}
                    self.seats.append(seat := Seat(next(index for index in count() if index not in taken), source))
                seat.url, seat.wanted, seat.failures, seat.retry_at = url, wanted, 0, 0
                seats[url] = seat
        for url, seat in seats.items():
            seat.gone = url not in (urls or [""])
        self.shed()

    def shed(self) -> None:
        """Let go of the seats that are gone, once they have drained."""
        for seat in [seat for seat in self.seats if seat.gone and not seat.busy + seat.holders]:
            if seat.state is State.UNLOADED:
                self.seats.remove(seat)
            elif seat.state is State.LOADED:
                seat.state = State.UNLOADING
                seat.alert.set()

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
                free = [seat for seat in self.seats if seat.ready and (seat.busy < seat.slots or not takes_slot)]
                if not free:
                    break
                candidates = islice(queue, LOOK_AHEAD if len(self.seats) > 1 and first.since > overdue else 1)
                waiter = next((w for w in candidates if w.since <= cutoff and self._home(w) in (*free, None)), first)
                del queue[waiter]
                if not waiter.granted.done():
                    waiter.granted.set_result(self._seat(waiter, free))

    def _home(self, waiter: Waiter) -> Seat | None:
        return None if waiter.conversation is None else self._homes.get(waiter.conversation)

    def _seat(self, waiter: Waiter, free: list[Seat]) -> Seat:
        """The replica that holds the conversation's prefix if that is free, or else the least busy."""
        home = self._home(waiter)
        seat = home if home and home in free else min(free, key=lambda s: (s.busy / s.slots, s.conversations))
        if waiter.conversation is not None and len(self.seats) > 1:
            seat.conversations += seat is not home
            self._homes[waiter.conversation] = seat
            self._homes.move_to_end(waiter.conversation)
            if len(self._homes) > REMEMBERED_CONVERSATIONS:
                self._homes.popitem(last=False)
        seat.busy += waiter.takes_slot
        seat.holders += not waiter.takes_slot
        return seat

    def note_failure(self, seat: Seat, cause: str, now: float) -> None:
        seat.failure = cause
        seat.failures += 1
        longest = MAX_ATTACH_BACK_OFF if self.spec.urls else MAX_BACK_OFF
        seat.retry_at = now + min(FIRST_BACK_OFF * 2 ** min(seat.failures - 1, 10), longest)
        if self.retired or (seat.failures >= CRASH_LOOP and not self.spec.urls and not self.spec.pin):
            seat.wanted = False
