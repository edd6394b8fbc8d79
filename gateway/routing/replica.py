"""One copy of a worker, and the leases on it."""

import asyncio
from dataclasses import dataclass, field

from backends.workers.log import Log
from backends.workers.worker import Worker
from gateway.routing.policy import State
from gateway.routing.states import SHOWN_AS, Event, Phase, after
from gateway.routing.ticket import Ticket

MAX_SLOTLESS_LEASES = 64
"""Each may hold a connection to the worker."""


@dataclass(eq=False)
class Replica:
    """One copy of a worker, which outlasts its loads.

    It owns its phase, which only `on` changes, and the leases on it.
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
    running: list[Ticket] = field(default_factory=list)
    """The requests that hold its slots."""
    slotless_leases: int = 0
    """Requests that need it loaded and take no slot."""
    conversations: int = 0
    wanted: bool = False
    """It should load even if nobody waits for it."""
    failures: int = 0
    failure: str | None = None
    retry_at: float = 0
    fault: str = ""
    """Why it is broken, in that phase."""
    needs_trial: bool = False
    """It crashed or could not compute, so after its next load it must make a token first."""
    loading_since: float = 0
    says_loading: bool = False
    """During this load, the attached server has answered that it is still loading."""
    is_overdue: bool = False
    """This load has taken so long that nobody waits for it any more."""
    _phase: Phase = field(default=Phase.UNLOADED, init=False)

    def on(self, event: Event) -> None:
        self._phase = after(self._phase, event)

    def begin_load(self, now: float) -> None:
        self.on(Event.START)
        self.alert.clear()
        self.loading_since, self.says_loading, self.is_overdue = now, False, False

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
        """Whether these may run side by side."""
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

    def condemn(self, fault: str) -> None:
        self.fault = fault
        self.alert_to(Event.BROKE)

    def alert_to(self, event: Event) -> None:
        """Move, and have the supervisor act on it at once."""
        self.on(event)
        self.alert.set()

    def forget_failures(self) -> None:
        self.failures = 0
        self.retry_at = 0
