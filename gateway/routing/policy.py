"""Which workers to start and stop. State and the time go in, and decisions come out."""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum


class State(StrEnum):
    UNLOADED = "unloaded"
    LOADING = "loading"
    LOADED = "loaded"
    UNLOADING = "unloading"


@dataclass(frozen=True, slots=True)
class SeatView:
    state: State
    wanted: bool = False
    """It was lost, and should come back even if nobody waits."""
    retry_at: float = 0


@dataclass(slots=True, eq=False)
class GroupView:
    """One worker's replicas, and the demand for them."""

    key: Hashable
    seats: Sequence[SeatView]
    needs: Mapping[str, int] | None = None
    """Bytes for each replica, by memory pool. None until it has been placed."""
    attached: bool = False
    pinned: bool = False
    alone: bool = False
    """It ran out of memory, so it gets its pools to itself."""
    busy: int = 0
    waiting_since: float | None = None
    loaded_at: float = 0
    last_used: float = 0
    idle_limit: float = math.inf
    leave_after: float | None = None
    """It is to stop once it has served those who came before this time."""

    def count(self, *states: State) -> int:
        return sum(seat.state in states for seat in self.seats)

    @property
    def resident(self) -> int:
        return len(self.seats) - self.count(State.UNLOADED)

    def drained(self, cutoff: float) -> bool:
        waited_for = self.waiting_since is not None and self.waiting_since <= cutoff
        return not self.busy and not waited_for and not self.count(State.LOADING)


@dataclass(frozen=True, slots=True)
class Limits:
    models_max: int = 0
    capacity: Mapping[str, int] = field(default_factory=dict)
    patience: float = 15
    """How long a request lets later ones for loaded models pass it."""


@dataclass(slots=True)
class Decisions:
    place: list[Hashable] = field(default_factory=list)
    start: list[tuple[Hashable, int]] = field(default_factory=list)
    stop: dict[Hashable, str] = field(default_factory=dict)
    """With the reason."""
    cutoffs: dict[Hashable, float] = field(default_factory=dict)
    """These groups serve nobody who came after the time given."""
    refuse: list[Hashable] = field(default_factory=list)
    """Pinned workers leave no room for these."""
    wake_at: float = math.inf


def decide(groups: Sequence[GroupView], limits: Limits, now: float) -> Decisions:
    return _Round(groups, limits, now).decide()


class _Round:
    def __init__(self, groups: Sequence[GroupView], limits: Limits, now: float) -> None:
        self._groups, self._limits, self._now = groups, limits, now
        self._decisions = Decisions()
        self._resident = {group: count for group in groups if not group.attached and (count := group.resident)}
        self._leaving = {group for group in self._resident if not group.count(State.LOADING, State.LOADED)}

    def decide(self) -> Decisions:
        for group in self._groups:
            self._retire_if_due(group)
        reserved = False
        for group in sorted(self._groups, key=lambda g: math.inf if g.waiting_since is None else g.waiting_since):
            seats = self._startable(group)
            if not seats:
                continue
            if group.attached:
                self._decisions.start += [(group.key, seat) for seat in seats]
            elif group.needs is None:
                self._decisions.place.append(group.key)
            elif not reserved:
                reserved = self._admit(group, seats)
        return self._decisions

    def _retire_if_due(self, group: GroupView) -> None:
        if not group.count(State.LOADED):
            return
        if group.leave_after is not None:
            self._drain(group, max(group.leave_after, group.loaded_at), "unload")
        elif group.drained(math.inf) and not group.pinned and self._has_come(group.last_used + group.idle_limit):
            self._drain(group, math.inf, "idle")

    def _startable(self, group: GroupView) -> list[int]:
        if group.key in self._decisions.cutoffs or (group.resident and not group.count(State.LOADING, State.LOADED)):
            return []
        waited_for = group.waiting_since is not None
        # Asking a remote server costs nothing, so a request need not sit out its back-off.
        at_once = group.attached and waited_for and not group.resident
        return [
            index
            for index, seat in enumerate(group.seats)
            if seat.state is State.UNLOADED
            and (waited_for or seat.wanted)
            and (at_once or self._has_come(seat.retry_at))
        ]

    def _admit(self, group: GroupView, seats: list[int]) -> bool:
        """Start what fits, or make room. True means that room is being made, which nobody later may take."""
        for seat in seats:
            if self._fits(group, self._resident):
                self._resident[group] = self._resident.get(group, 0) + 1
                self._decisions.start.append((group.key, seat))
        # Neither a further replica nor a restart that nobody waits for is worth an eviction.
        if group in self._resident or group.waiting_since is None:
            return False
        staying = [other for other in self._resident if other not in self._leaving]
        if not self._fits(group, [other for other in staying if other.pinned]):
            self._decisions.refuse.append(group.key)
            return False
        victims = self._victims(group, staying)
        deadline = group.waiting_since + self._limits.patience
        if not all(victim.drained(math.inf) for victim in victims) and not self._has_come(deadline):
            return False
        for victim in victims:
            # A worker always serves those who waited for it to load.
            self._drain(victim, max(deadline, victim.loaded_at), "room")
        return True

    def _victims(self, group: GroupView, staying: list[GroupView]) -> list[GroupView]:
        """Idle ones, least recently used first, then busy ones in an order that their traffic does not change."""

        def order(other: GroupView) -> tuple[int, float]:
            if other.count(State.LOADING):
                return 2, 0
            return (0, other.last_used) if other.drained(math.inf) else (1, other.loaded_at)

        kept = [other for other in staying if other.pinned]
        victims = []
        for other in reversed(sorted((other for other in staying if not other.pinned), key=order)):  # noqa: C413
            if self._fits(group, [*kept, other]):
                kept.append(other)
            else:
                victims.append(other)
        return victims

    def _fits(self, group: GroupView, residents: Iterable[GroupView]) -> bool:
        """Whether one more replica of `group` fits beside these."""
        residents = list(residents)
        if group not in residents and 0 < self._limits.models_max <= len(residents):
            return False
        for pool, need in (group.needs or {}).items():
            sharing = [other for other in residents if (other.needs or {}).get(pool)]
            used = sum((other.needs or {})[pool] * self._resident[other] for other in sharing)
            # With a pool to itself it is tried whatever is free, since nothing more can be done for it.
            if need and sharing and used + need > self._limits.capacity.get(pool, math.inf):
                return False
            if need and group.alone and any(not other.pinned for other in sharing):
                return False
        return True

    def _drain(self, group: GroupView, cutoff: float, reason: str) -> None:
        self._decisions.cutoffs.setdefault(group.key, cutoff)
        self._leaving.add(group)
        if group.drained(cutoff):
            self._decisions.stop[group.key] = reason

    def _has_come(self, time: float) -> bool:
        if time > self._now:
            self._decisions.wake_at = min(self._decisions.wake_at, time)
        return time <= self._now
