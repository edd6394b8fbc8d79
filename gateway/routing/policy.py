"""Which workers to start and stop. State goes in and decisions come out."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum


class State(StrEnum):
    UNLOADED = "unloaded"
    LOADING = "loading"
    LOADED = "loaded"
    UNLOADING = "unloading"


@dataclass(frozen=True, slots=True)
class WorkerView:
    id: str
    state: State
    attached: bool
    busy: int
    last_used: float
    waiting_since: float | None


@dataclass(frozen=True, slots=True)
class Decisions:
    start: list[str]
    stop: list[str]


def decide(workers: Sequence[WorkerView], models_max: int) -> Decisions:
    decisions = Decisions([], [])
    ours = [worker for worker in workers if not worker.attached and worker.state is not State.UNLOADED]
    free = models_max - len(ours) if models_max else len(workers)
    freeing = sum(worker.state is State.UNLOADING for worker in ours)
    idle = [w for w in ours if w.state is State.LOADED and not w.busy and w.waiting_since is None]
    idle.sort(key=lambda worker: -worker.last_used)
    wanted = [w for w in workers if w.state is State.UNLOADED and w.waiting_since is not None]
    for worker in sorted(wanted, key=lambda worker: worker.waiting_since or 0):
        if worker.attached or free > 0:
            free -= not worker.attached
            decisions.start.append(worker.id)
        elif freeing:
            freeing -= 1
        elif idle:
            decisions.stop.append(idle.pop().id)
    return decisions
