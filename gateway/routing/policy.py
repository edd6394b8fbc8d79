"""Which workers to start and stop. State and the time go in, and decisions come out."""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Generic, TypeVar

WORTH_A_RELOAD = 1 << 30
"""A squeezed model is loaded again once its neighbours hold this many bytes less, or none."""
Key = TypeVar("Key", bound=Hashable)
"""The caller's own handle for a deployment, by which `Decisions` refers to it."""


class State(StrEnum):
    """A replica's state as the policy, routes and metrics see it."""

    UNLOADED = "unloaded"
    LOADING = "loading"
    LOADED = "loaded"
    UNLOADING = "unloading"


@dataclass(frozen=True, slots=True)
class ReplicaView:
    state: State
    auto_start: bool = False
    """Start the replica even if no request waits, as after a crash."""
    retry_at: float = 0
    is_overdue: bool = False
    """Its load has taken so long that it may be ended to make room."""


@dataclass(slots=True, eq=False)
class DeploymentView(Generic[Key]):
    """One worker's replicas, and the demand for them."""

    key: Key
    replicas: Sequence[ReplicaView]
    needs: Mapping[str, int] | None = None
    """Bytes for each replica, by memory pool. None until it has been placed."""
    margins: Mapping[str, int] = field(default_factory=dict)
    """For each of its GPUs, the bytes that llama.cpp leaves free even at the model's cost."""
    moves_layers: bool = False
    """llama.cpp moves to the host what its GPUs have no room for."""
    squeezed_by: int = 0
    """The bytes that other models held on its GPUs, if its load lost something to them."""
    attached: bool = False
    pinned: bool = False
    needs_exclusive_memory: bool = False
    """Its last load ran out of memory, so all unpinned workers in its memory pools must go."""
    busy: int = 0
    waiting_since: float | None = None
    waiting_keys: frozenset[str] = frozenset()
    rank: int = 0
    """The highest priority among its waiting requests, as an index in which 0 is the highest."""
    evicted_at: float = 0
    """When it was last evicted to make room for another deployment."""
    loaded_at: float = 0
    last_used: float = 0
    idle_limit: float = math.inf
    unload_cutoff: float | None = None
    """If set, it stops once it has served the requests that arrived by this time."""

    def count(self, *states: State) -> int:
        return sum(1 for replica in self.replicas if replica.state in states)

    @property
    def resident(self) -> int:
        return len(self.replicas) - self.count(State.UNLOADED)

    @property
    def loading(self) -> bool:
        """Whether a load is running that must not be interrupted: not overdue, nor unloaded."""
        return self.unload_cutoff is None and any(
            replica.state is State.LOADING and not replica.is_overdue for replica in self.replicas
        )

    @property
    def stopping(self) -> bool:
        """Whether it still holds memory, but only in replicas that are already unloading."""
        return self.resident > 0 and not self.count(State.LOADING, State.LOADED)

    @property
    def wants_room_since(self) -> float:
        """When its wait for room began. An eviction restarts the wait, to prevent thrashing."""
        return math.inf if self.waiting_since is None else max(self.waiting_since, self.evicted_at)

    def drained(self, cutoff: float) -> bool:
        waited_for = self.waiting_since is not None and self.waiting_since <= cutoff
        return not self.busy and not waited_for and not self.loading


@dataclass(frozen=True, slots=True)
class Limits:
    models_max: int = 0
    capacity: Mapping[str, int] = field(default_factory=dict)
    patience: float = 15
    """Seconds for which later requests for loaded models may overtake one that needs a load."""


@dataclass(slots=True)
class Decisions(Generic[Key]):
    place: list[Key] = field(default_factory=list)
    start: list[tuple[Key, int]] = field(default_factory=list)
    stop: dict[Key, str] = field(default_factory=dict)
    """Each with its reason: "room", "idle", "unload" or "squeezed"."""
    cutoffs: dict[Key, float] = field(default_factory=dict)
    """Draining deployments, each with the latest arrival time that it still serves."""
    refuse: list[Key] = field(default_factory=list)
    """Deployments that cannot load, because pinned workers leave no room."""
    wake_at: float = math.inf
    """When to decide again, if nothing changes before."""


def _eviction_order(deployment: DeploymentView[Key]) -> tuple[int, float]:
    """Idle deployments go first, by last use. Then come the busy ones, and last the loading ones.

    Busy ones go by load time, so that new requests do not change which of them is being drained.
    """
    if deployment.loading:
        return 2, 0
    if deployment.drained(math.inf):
        return 0, deployment.last_used
    return 1, deployment.loaded_at


def decide(
    deployments: Sequence[DeploymentView[Key]], limits: Limits, now: float
) -> Decisions[Key]:
    return _Round(deployments, limits, now).decide()


class _Round(Generic[Key]):
    """One run of the policy. It owns the decisions so far, and the replica counts they lead to."""

    def __init__(
        self, deployments: Sequence[DeploymentView[Key]], limits: Limits, now: float
    ) -> None:
        self._deployments, self._limits, self._now = deployments, limits, now
        self._decisions: Decisions[Key] = Decisions()
        self._resident = {
            deployment: count
            for deployment in deployments
            if not deployment.attached and (count := deployment.resident)
        }
        self._leaving = {deployment for deployment in self._resident if deployment.stopping}

    def decide(self) -> Decisions[Key]:
        for deployment in self._deployments:
            self._unload_if_due(deployment)
        reserved = False
        for deployment in sorted(self._deployments, key=self._load_order):
            replicas = self._startable(deployment)
            if not replicas:
                continue
            if deployment.attached:
                self._decisions.start += [(deployment.key, replica) for replica in replicas]
            elif deployment.needs is None:
                self._decisions.place.append(deployment.key)
            elif not reserved:
                reserved = self._admit(deployment, replicas)
        self._give_room_back()
        return self._decisions

    def _give_room_back(self) -> None:
        """Reload an idle model that has fewer neighbours than when they squeezed it."""
        squeezed = [each for each in self._resident if each.squeezed_by and each.drained(math.inf)]
        if not squeezed:
            return
        # Room that is freed in a swap is for the model that waits.
        is_changing = self._leaving or any(
            other.count(State.LOADING)
            or (not other.attached and self._startable(other) and other.waiting_since is not None)
            for other in self._deployments
        )
        if is_changing or self._decisions.start:
            return
        for deployment in squeezed:
            held = sum(
                (other.needs or {}).get(pool, 0) * count
                for other, count in self._resident.items()
                if other is not deployment
                for pool in deployment.margins
            )
            if not held or held + WORTH_A_RELOAD <= deployment.squeezed_by:
                self._drain(deployment, math.inf, "squeezed")
                return  # The next one is judged by what this one takes.

    def _load_order(self, deployment: DeploymentView[Key]) -> tuple[float, float]:
        """Longest wait first. A lower priority only adds a delay, so that it cannot starve."""
        return (
            deployment.wants_room_since + deployment.rank * self._limits.patience,
            deployment.evicted_at,
        )

    def _unload_if_due(self, deployment: DeploymentView[Key]) -> None:
        if deployment.unload_cutoff is not None and deployment.count(State.LOADED, State.LOADING):
            self._drain(deployment, max(deployment.unload_cutoff, deployment.loaded_at), "unload")
        elif (
            deployment.count(State.LOADED)
            and deployment.drained(math.inf)
            and not deployment.pinned
            and self._is_reached(deployment.last_used + deployment.idle_limit)
        ):
            self._drain(deployment, math.inf, "idle")

    def _startable(self, deployment: DeploymentView[Key]) -> list[int]:
        if deployment.key in self._decisions.cutoffs or deployment.stopping:
            return []
        waited_for = deployment.waiting_since is not None
        # Asking a remote server costs nothing, so a request need not sit out its back-off.
        at_once = deployment.attached and waited_for and not deployment.resident
        return [
            index
            for index, replica in enumerate(deployment.replicas)
            if replica.state is State.UNLOADED
            and (waited_for or replica.auto_start)
            and (at_once or self._is_reached(replica.retry_at))
        ]

    def _admit(self, deployment: DeploymentView[Key], replicas: list[int]) -> bool:
        """Start what fits, or make room.

        Returns True if room is being made, which later deployments must then leave alone.
        """
        for replica in replicas:
            if self._fits(deployment, self._resident):
                self._resident[deployment] = self._resident.get(deployment, 0) + 1
                self._decisions.start.append((deployment.key, replica))
        # Neither a further replica nor a restart that nobody waits for is worth an eviction.
        if deployment in self._resident or deployment.waiting_since is None:
            return False
        staying = [other for other in self._resident if other not in self._leaving]
        if not self._fits(deployment, [other for other in staying if other.pinned]):
            self._decisions.refuse.append(deployment.key)
            return False
        victims = self._victims(deployment, staying)
        deadline = deployment.wants_room_since + self._limits.patience
        preempted = [victim for victim in victims if self._preempts(deployment, victim)]
        can_go = (victim in preempted or victim.drained(math.inf) for victim in victims)
        if not all(can_go) and not self._is_reached(deadline):
            return False
        for victim in victims:
            # Unless it is preempted, a worker serves all the requests that waited for its load.
            cutoff = -math.inf if victim in preempted else max(deadline, victim.loaded_at)
            self._drain(victim, cutoff, "room")
        return True

    def _preempts(self, deployment: DeploymentView[Key], victim: DeploymentView[Key]) -> bool:
        """Whether the victim must stop after its running answers, though it has a queue."""
        has_served = victim.busy > 0 or victim.last_used > victim.loaded_at
        if victim.waiting_since is None or not has_served or self._is_loading(victim):
            return False
        if deployment.rank != victim.rank:
            return deployment.rank < victim.rank
        if deployment.waiting_keys <= victim.waiting_keys:
            return False
        # Two API keys take turns, and a turn is long enough to be worth its load.
        return self._is_reached(victim.loaded_at + self._limits.patience)

    def _victims(
        self, deployment: DeploymentView[Key], staying: list[DeploymentView[Key]]
    ) -> list[DeploymentView[Key]]:
        """The deployments to evict. Each is kept if it still fits, the most valuable first."""
        kept = [other for other in staying if other.pinned]
        evictable = sorted((other for other in staying if not other.pinned), key=_eviction_order)
        victims = []
        for other in reversed(evictable):
            if self._fits(deployment, [*kept, other]):
                kept.append(other)
            else:
                victims.append(other)
        return victims

    def _fits(
        self, deployment: DeploymentView[Key], residents: Iterable[DeploymentView[Key]]
    ) -> bool:
        """Whether one more replica of `deployment` fits beside these."""
        residents = list(residents)
        if deployment not in residents and 0 < self._limits.models_max <= len(residents):
            return False
        for pool, need in (deployment.needs or {}).items():
            sharing = [other for other in residents if (other.needs or {}).get(pool)]
            # Alone in a memory pool it is always tried, since no eviction could free any more.
            if not need or not sharing:
                continue
            used = sum((other.needs or {})[pool] * self._resident[other] for other in sharing)
            margin = deployment.margins.get(pool, 0)
            if deployment not in sharing and all(other.pinned for other in sharing):
                # No eviction could free any more, and a squeezed model is better than none.
                if deployment.moves_layers and pool in deployment.margins:
                    continue
                margin = 0
            if used + need + margin > self._limits.capacity.get(pool, math.inf):
                return False
            if deployment.needs_exclusive_memory and not all(other.pinned for other in sharing):
                return False
        return True

    def _drain(self, deployment: DeploymentView[Key], cutoff: float, reason: str) -> None:
        self._decisions.cutoffs.setdefault(deployment.key, cutoff)
        self._leaving.add(deployment)
        if deployment.drained(cutoff) and not self._is_loading(deployment):
            self._decisions.stop[deployment.key] = reason

    def _is_loading(self, deployment: DeploymentView[Key]) -> bool:
        """This includes a start that this round has decided, which the view does not show yet."""
        is_started = any(key == deployment.key for key, _ in self._decisions.start)
        return is_started or deployment.loading

    def _is_reached(self, time: float) -> bool:
        """If `time` is still ahead, this also asks for another round then."""
        if time > self._now:
            self._decisions.wake_at = min(self._decisions.wake_at, time)
        return time <= self._now
