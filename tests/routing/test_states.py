"""The table of a replica's moves, walked at random."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.routing.policy import State
from gateway.routing.replica import Replica
from gateway.routing.states import MOVES, REPORTS, SHOWN_AS, Event, IllegalMove, Phase, after

SHOWN_MOVES = {
    ("unloaded", "loading"),
    ("loading", "loaded"),
    ("loading", "unloading"),
    ("loaded", "unloading"),
    ("unloading", "unloaded"),
}


@settings(derandomize=True, deadline=None, database=None, max_examples=100)
@given(st.lists(st.sampled_from(Event), min_size=30, max_size=80))
def test_a_replica_is_ready_only_when_loaded_and_cleared_of_every_failure(events):
    replica = Replica(0)
    failed = stalled = False
    for event in events:
        phase, shown = replica.phase, replica.state
        try:
            replica.on(event)
        except IllegalMove:
            assert event not in REPORTS and replica.phase is phase
            continue
        if replica.state is not shown:
            assert event not in REPORTS and (shown, replica.state) in SHOWN_MOVES
            failed = stalled = False
        elif event is Event.BROKE:
            stalled = True
        elif event in REPORTS:
            failed = event is not Event.PROBE_PASSED
        assert replica.ready == (replica.state is State.LOADED and not failed and not stalled)


@pytest.mark.parametrize("start", Phase)
def test_no_phase_is_a_dead_end(start):
    reached = {start}
    for _ in Phase:
        reached |= {target for phase in reached for target in MOVES[phase].values()}
    assert reached == set(Phase) == set(SHOWN_AS)


@pytest.mark.parametrize("phase", [phase for phase in Phase if phase is not Phase.UNLOADED])
def test_whatever_runs_can_be_stopped_and_not_started_again(phase):
    assert after(after(phase, Event.STOP), Event.STOPPED) is Phase.UNLOADED
    with pytest.raises(IllegalMove):
        after(phase, Event.START)
