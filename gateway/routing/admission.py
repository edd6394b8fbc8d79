"""Which waiting request gets which replica."""

from collections import Counter, OrderedDict
from collections.abc import Callable, Hashable

from backends.workers.worker import Worker
from gateway.chat.errors import GatewayError
from gateway.chat.request import Priority
from gateway.routing.queue import Lane, Queue, Waiter
from gateway.routing.replica import Replica
from gateway.routing.ticket import Claim, Ticket

REMEMBERED_CONVERSATIONS = 10_000
LOOK_AHEAD = 32
"""How many of a lane's requests to search for one that can run before the oldest."""


class Admission:
    """Owns one deployment's queues, and which replica served each conversation last."""

    def __init__(self, replicas: list[Replica]) -> None:
        self._replicas = replicas
        self._for_slots, self._slotless = Queue(), Queue()
        self._affinities: OrderedDict[Hashable, Replica] = OrderedDict()
        self.claims_to_count: dict[Claim, Worker] = {}
        """Claims whose prompts the pool should have counted, each with a worker that can count it.

        Their estimates kept a request from a free slot, and the exact counts may let it in.
        """

    @property
    def waiting(self) -> int:
        return len(self._for_slots) + len(self._slotless)

    @property
    def waiting_since(self) -> float | None:
        return min(self._for_slots.arrivals + self._slotless.arrivals, default=None)

    @property
    def lane_names(self) -> list[tuple[str, Priority]]:
        return [*self._for_slots.lane_names, *self._slotless.lane_names]

    def queue_of(self, ticket: Ticket) -> Queue:
        return self._for_slots if ticket.takes_slot else self._slotless

    def refuse_all(self, error: GatewayError) -> None:
        self.refuse(error, lambda _: True)

    def refuse(self, error: GatewayError, matches: Callable[[Ticket], bool]) -> None:
        for waiter in self._for_slots.take(matches) + self._slotless.take(matches):
            if not waiter.granted.done():
                waiter.granted.set_exception(error)

    def grant(self, cutoff: float, overdue: float, key_slots_taken: Counter[str]) -> None:
        """Give leases to the requests that arrived by `cutoff`, and update `key_slots_taken`.

        A request that arrived before `overdue` is not overtaken within its lane. If the lane whose
        turn it is has to wait, so do the others, or a large request would never find room.
        """

        def may_run(ticket: Ticket) -> bool:
            limit = ticket.key_slots if ticket.takes_slot else None
            return ticket.since <= cutoff and (not limit or key_slots_taken[ticket.key] < limit)

        self.claims_to_count = {}
        for queue in (self._slotless, self._for_slots):
            while queue and (lanes := queue.lanes(may_run, self._running_by_key())):
                if not (waiter := self._next_served(lanes[0], cutoff, overdue)):
                    break
                queue.serve(waiter, lanes)
                if not waiter.granted.done():
                    waiter.granted.set_result(self._assign(waiter.ticket))
                    if waiter.ticket.takes_slot:
                        key_slots_taken[waiter.ticket.key] += 1

    def _running_by_key(self) -> Counter[str]:
        return Counter(ticket.key for replica in self._replicas for ticket in replica.running)

    def _next_served(self, lane: Lane, cutoff: float, overdue: float) -> Waiter | None:
        """The oldest request that fits, preferring one that keeps its conversation's replica."""
        first = lane.first
        if first.takes_slot and not any(replica.has_free_slot for replica in self._replicas):
            return None
        may_be_passed = first.since > overdue and not first.alone
        earliest = None
        for waiter in lane.waiters[: LOOK_AHEAD if may_be_passed else 1]:
            ticket = waiter.ticket
            if ticket.since > cutoff:
                break
            if not (free := self._with_room_for(ticket)):
                self._ask_for_counts(ticket)
                continue
            affinity = self._affinities.get(ticket.conversation)
            if affinity is None or affinity in free:
                return waiter
            earliest = earliest or waiter
        return earliest

    def _with_room_for(self, ticket: Ticket) -> list[Replica]:
        return [replica for replica in self._replicas if replica.has_room(ticket)]

    def _ask_for_counts(self, ticket: Ticket) -> None:
        for replica in self._replicas:
            if replica.worker and replica.has_free_slot and replica.worker.shared_tokens:
                claims = (each.claim for each in (*replica.running, ticket))
                uncounted = (claim for claim in claims if claim.count and not claim.usage.prompt)
                self.claims_to_count |= dict.fromkeys(uncounted, replica.worker)

    def _assign(self, ticket: Ticket) -> Replica:
        """Lease the conversation's last replica if it has room, or else the least busy one."""
        free = self._with_room_for(ticket)
        replica = self._affinities.get(ticket.conversation)
        if replica is None or replica not in free:
            replica = min(free, key=lambda other: (other.busy / other.slots, other.conversations))
        if ticket.conversation is not None and len(self._replicas) > 1:
            self._remember(ticket.conversation, replica)
        replica.take(ticket)
        ticket.was_granted = True
        return replica

    def _remember(self, conversation: Hashable, replica: Replica) -> None:
        if self._affinities.get(conversation) is not replica:
            replica.conversations += 1
        self._affinities[conversation] = replica
        self._affinities.move_to_end(conversation)
        if len(self._affinities) > REMEMBERED_CONVERSATIONS:
            self._affinities.popitem(last=False)
