"""One copy of a worker, and the leases on it."""

import asyncio
from dataclasses import dataclass, field

from backends.placement.outcome import Outcome
from backends.workers.log import Log
from backends.workers.worker import Worker
from gateway.routing.policy import State
from gateway.routing.states import SHOWN_AS, Event, Phase, after
from gateway.routing.ticket import Ticket

MAX_SLOTLESS_LEASES = 64
"""Requests that take no slot are limited too, since each may hold a connection to the worker."""


@dataclass(eq=False)
class Replica:
    """One copy of a worker. The object stays the same when its worker is restarted.

    It owns its phase, which only `on` changes, and the leases on it.
    """

    index: int
    source: str = ""
    """The entry of the preset's `url` that this replica comes from, which may be a DNS name."""
    url: str = ""
    """An attached server's address. It is empty while a DNS name has no address."""
    is_delisted: bool = False
    """DNS no longer lists its address, so it finishes its requests and is removed."""
    worker: Worker | None = None
    outcome: Outcome = field(default_factory=Outcome)
    """What its worker was given. It is empty while no worker of ours is loaded."""
    task: asyncio.Task[None] | None = None
    log: Log = field(default_factory=Log)
    wakeup: asyncio.Event = field(default_factory=asyncio.Event)
    """Wakes its supervisor."""
    running: list[Ticket] = field(default_factory=list)
    """The requests that hold its slots."""
    slotless_leases: int = 0
    """Requests that need it loaded and take no slot."""
    conversations: int = 0
    """How many conversations it was given, so that new ones are spread evenly."""
    auto_start: bool = False
    """Start the replica even if no request waits, as after a crash."""
    failures: int = 0
    failure: str | None = None
    retry_at: float = 0
    fault: str = ""
    """In the phase BROKEN, the reason."""
    needs_self_test: bool = False
    """It crashed or could not compute, so after its next load it must make a token first."""
    loading_since: float = 0
    reports_loading: bool = False
    """During this load, the attached server has answered that it is still loading."""
    is_overdue: bool = False
    """This load has taken so long that nobody waits for it any more."""
    _phase: Phase = field(default=Phase.UNLOADED, init=False)

    def on(self, event: Event) -> None:
        self._phase = after(self._phase, event)

    def begin_load(self, now: float) -> None:
        self.on(Event.START)
        self.wakeup.clear()
        self.loading_since, self.reports_loading, self.is_overdue = now, False, False

    @property
    def phase(self) -> Phase:
        return self._phase

    @property
    def state(self) -> State:
        return SHOWN_AS[self._phase]

    @property
    def ready(self) -> bool:
        return self._phase is Phase.SERVING and not self.is_delisted

    @property
    def placement_warning(self) -> str | None:
        return self.outcome.shortfall.warning if self.outcome.shortfall else None

    @property
    def busy(self) -> int:
        return len(self.running)

    @property
    def leases(self) -> int:
        return self.busy + self.slotless_leases

    @property
    def slots(self) -> int:
        return self.worker.props.slots if self.worker and self.state is State.LOADED else 0

    def has_room(self, ticket: Ticket) -> bool:
        if not ticket.takes_slot:
            return self.ready and self.slotless_leases < MAX_SLOTLESS_LEASES
        return self.has_free_slot and self.can_hold([*self.running, ticket])

    @property
    def has_free_slot(self) -> bool:
        return self.ready and self.busy < self.slots

    def can_hold(self, tickets: list[Ticket]) -> bool:
        """Whether these requests may run side by side. One alone always may."""
        if len(tickets) == 1:
            return True
        if any(ticket.alone for ticket in tickets):
            return False
        capacity = self.worker.shared_tokens if self.worker else 0
        return not capacity or sum(ticket.claim.tokens(capacity) for ticket in tickets) <= capacity

    def take(self, ticket: Ticket) -> None:
        if ticket.takes_slot:
            self.running.append(ticket)
        else:
            self.slotless_leases += 1

    def release(self, ticket: Ticket) -> None:
        if ticket.takes_slot:
            self.running.remove(ticket)
        else:
            self.slotless_leases -= 1

    def mark_broken(self, fault: str) -> None:
        self.fault = fault
        self.notify(Event.BROKE)

    def notify(self, event: Event) -> None:
        """Change the phase, and wake the supervisor to act on it."""
        self.on(event)
        self.wakeup.set()

    def forget_failures(self) -> None:
        self.failures = 0
        self.retry_at = 0
