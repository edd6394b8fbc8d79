"""The order in which waiting requests are served: by priority, and in turn between keys."""

import asyncio
from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count

from gateway.chat.request import PRIORITIES, Priority
from gateway.routing.replica import Replica
from gateway.routing.ticket import Ticket

MOST_PASSES = 8
"""A lane that has been passed over this many times goes next, whatever its priority."""


@dataclass(eq=False)
class Waiter:
    ticket: Ticket
    granted: asyncio.Future[Replica]
    is_queued: bool = False

    @property
    def replica(self) -> Replica | None:
        """The replica that was granted, if any. It must be released even after a cancellation."""
        granted = self.granted
        if not granted.done() or granted.cancelled() or granted.exception():
            return None
        return granted.result()


@dataclass(eq=False)
class Lane:
    """The waiting requests of one API key and one priority, oldest first. It is never empty."""

    waiters: list[Waiter] = field(default_factory=list)
    passes: int = 0
    """How often another lane was served since this one last was."""

    @property
    def first(self) -> Ticket:
        return self.waiters[0].ticket


def _since(waiter: Waiter) -> float:
    return waiter.ticket.since


class Queue:
    """Owns the lanes, and when each key was last served."""

    def __init__(self) -> None:
        self._lanes: dict[tuple[str, Priority], Lane] = {}
        self._last_served: dict[str, int] = {}
        self._serials = count(1)

    def __len__(self) -> int:
        return sum(len(lane.waiters) for lane in self._lanes.values())

    @property
    def arrivals(self) -> list[float]:
        """The arrival time of each lane's oldest request."""
        return [lane.first.since for lane in self._lanes.values()]

    @property
    def lane_names(self) -> list[tuple[str, Priority]]:
        """The key and the priority of each lane."""
        return list(self._lanes)

    def has_fair_share(self, ticket: Ticket, places: int) -> bool:
        """Whether the ticket's lane holds at least an equal share of the queue's `places`."""
        lane = self._lanes.get((ticket.key, ticket.priority))
        return lane is not None and len(lane.waiters) * len(self._lanes) >= places

    def join(self, waiter: Waiter) -> None:
        lane = self._lanes.setdefault((waiter.ticket.key, waiter.ticket.priority), Lane())
        insort(lane.waiters, waiter, key=_since)
        waiter.is_queued = True

    def leave(self, waiter: Waiter) -> None:
        if not waiter.is_queued:
            return
        waiter.is_queued = False
        name = (waiter.ticket.key, waiter.ticket.priority)
        lane = self._lanes[name]
        start = bisect_left(lane.waiters, waiter.ticket.since, key=_since)
        del lane.waiters[lane.waiters.index(waiter, start)]
        if not lane.waiters:
            del self._lanes[name]

    def take(self, matches: Callable[[Ticket], bool]) -> list[Waiter]:
        waiters = [
            waiter
            for lane in self._lanes.values()
            for waiter in lane.waiters
            if matches(waiter.ticket)
        ]
        for waiter in waiters:
            self.leave(waiter)
        return waiters

    def lanes(self, may_run: Callable[[Ticket], bool], running: Counter[str]) -> list[Lane]:
        """The lanes whose oldest request may run, in the order in which to serve them."""

        def due(lane: Lane) -> tuple[int, ...]:
            ticket = lane.first
            starvation = lane.passes if lane.passes >= MOST_PASSES else 0
            rank = PRIORITIES.index(ticket.priority)
            return -starvation, rank, running[ticket.key], self._last_served.get(ticket.key, 0)

        return sorted((lane for lane in self._lanes.values() if may_run(lane.first)), key=due)

    def serve(self, waiter: Waiter, lanes: list[Lane]) -> None:
        """Remove a waiter from the first of `lanes`, and count the others as passed over."""
        lanes[0].passes = 0
        for lane in lanes[1:]:
            lane.passes += 1
        self._last_served[waiter.ticket.key] = next(self._serials)
        self.leave(waiter)
