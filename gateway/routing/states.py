"""The phases of a replica, and every legal move between them.

    UNLOADED -> LOADING -> SERVING <-> SUSPECT -> BROKEN
        ^          |          |           |          |
        +----- UNLOADING <----+-----------+----------+

`Replica.on` is the only writer. Routes, metrics and the policy see the coarser `State`.
"""

from collections.abc import Mapping
from enum import Enum, auto

from gateway.routing.policy import State


class Phase(Enum):
    UNLOADED = auto()
    LOADING = auto()
    SERVING = auto()
    SUSPECT = auto()
    """A request or a probe has failed, so it gets no requests until it has answered a probe."""
    BROKEN = auto()
    """It hangs, cannot compute or has lost its files. It must restart, even if probes pass."""
    UNLOADING = auto()


class Event(Enum):
    START = auto()
    LOAD_FINISHED = auto()
    REQUEST_FAILED = auto()
    BROKE = auto()
    PROBE_FAILED = auto()
    PROBE_PASSED = auto()
    STOP = auto()
    """It is evicted, was lost or could not load."""
    STOPPED = auto()


MOVES: Mapping[Phase, Mapping[Event, Phase]] = {
    Phase.UNLOADED: {
        Event.START: Phase.LOADING,
    },
    Phase.LOADING: {
        Event.LOAD_FINISHED: Phase.SERVING,
        Event.STOP: Phase.UNLOADING,
    },
    Phase.SERVING: {
        Event.REQUEST_FAILED: Phase.SUSPECT,
        Event.PROBE_FAILED: Phase.SUSPECT,
        Event.BROKE: Phase.BROKEN,
        Event.STOP: Phase.UNLOADING,
    },
    Phase.SUSPECT: {
        Event.PROBE_PASSED: Phase.SERVING,
        Event.BROKE: Phase.BROKEN,
        Event.STOP: Phase.UNLOADING,
    },
    Phase.BROKEN: {
        Event.STOP: Phase.UNLOADING,
    },
    Phase.UNLOADING: {
        Event.STOP: Phase.UNLOADING,
        Event.STOPPED: Phase.UNLOADED,
    },
}

REPORTS = frozenset({Event.REQUEST_FAILED, Event.BROKE, Event.PROBE_FAILED, Event.PROBE_PASSED})
"""These events may come late or twice, so a phase that does not list them ignores them."""

SHOWN_AS: Mapping[Phase, State] = {
    Phase.UNLOADED: State.UNLOADED,
    Phase.LOADING: State.LOADING,
    Phase.SERVING: State.LOADED,
    Phase.SUSPECT: State.LOADED,
    Phase.BROKEN: State.LOADED,
    Phase.UNLOADING: State.UNLOADING,
}


class IllegalMove(Exception):
    """A fault in the gateway's own code."""


def after(phase: Phase, event: Event) -> Phase:
    if event in MOVES[phase]:
        return MOVES[phase][event]
    if event in REPORTS:
        return phase
    raise IllegalMove(f"A replica that is {phase.name} cannot take {event.name}.")
