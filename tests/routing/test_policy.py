"""The scheduling policy, played against random traffic with a fake clock."""

import math
from dataclasses import dataclass, field

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.routing.policy import DeploymentView, Limits, ReplicaView, State, decide

LOAD, STOP, ANSWER, PATIENCE, CAPACITY = 3, 1, 2, 5, 100


@dataclass(eq=False)
class Model:
    size: int
    replicas: int
    pinned: bool = False
    key: str = ""
    rank: int = 0
    evicted_at: float = 0
    states: list = field(default_factory=list)
    changes: dict = field(default_factory=dict)
    queue: list = field(default_factory=list)
    answers: list = field(default_factory=list)
    loaded_at: float = 0
    last_used: float = 0
    loads: int = 0

    def view(self):
        return DeploymentView(
            self,
            [ReplicaView(state) for state in self.states],
            {"gpu": self.size},
            pinned=self.pinned,
            busy=len(self.answers),
            waiting_since=min(self.queue, default=None),
            waiting_keys=frozenset([self.key] if self.queue else []),
            rank=self.rank,
            evicted_at=self.evicted_at,
            loaded_at=self.loaded_at,
            last_used=self.last_used,
        )


def play(models, arrivals, models_max):
    """Returns how long each request waited. Every step checks the limits."""
    waits, now = [], 0
    for model in models:
        model.states = [State.UNLOADED] * model.replicas
    while now < len(arrivals) or any(model.queue for model in models):
        assert now < 5000, "someone starves"
        for index in arrivals[now] if now < len(arrivals) else ():
            models[index % len(models)].queue.append(now)
        for model in models:
            model.answers = [end for end in model.answers if end > now]
            for replica, (due, state) in list(model.changes.items()):
                if due <= now:
                    model.states[replica] = model.changes.pop(replica)[1]
                    model.loaded_at = now if state is State.LOADED else model.loaded_at
        decisions = decide(
            [model.view() for model in models], Limits(models_max, {"gpu": CAPACITY}, PATIENCE), now
        )
        for model, replica in decisions.start:
            assert model.states[replica] is State.UNLOADED
            model.states[replica], model.changes[replica], model.loads = (
                State.LOADING,
                (now + LOAD, State.LOADED),
                model.loads + 1,
            )
        for model in decisions.stop:
            assert not model.answers and not model.pinned and State.LOADING not in model.states
            model.evicted_at = now
            for replica in (
                replica for replica, state in enumerate(model.states) if state is State.LOADED
            ):
                model.states[replica], model.changes[replica] = (
                    State.UNLOADING,
                    (now + STOP, State.UNLOADED),
                )
        for model in decisions.refuse:
            assert any(other.pinned for other in models)
            model.queue.clear()
        for model in models:
            cutoff = decisions.cutoffs.get(model, math.inf)
            while (
                model.queue
                and model.queue[0] <= cutoff
                and len(model.answers) < 2 * model.states.count(State.LOADED)
            ):
                waits.append((model, now - model.queue.pop(0)))
                model.answers.append(now + ANSWER)
                model.last_used = now
        resident = [(model.size, count) for model in models if (count := model.view().resident)]
        assert sum(size * count for size, count in resident) <= CAPACITY
        assert not models_max or len(resident) <= models_max
        now += 1
    return waits


@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(
    st.lists(
        st.builds(
            Model,
            st.integers(1, CAPACITY),
            st.integers(1, 2),
            st.sampled_from([False] * 5 + [True]),
            st.sampled_from("ab"),
            st.integers(0, 2),
        ),
        min_size=1,
        max_size=5,
    ),
    st.lists(st.lists(st.integers(0, 4), max_size=2), max_size=60),
    st.integers(0, 3),
)
def test_limits_hold_no_answer_is_cut_and_everyone_is_served(models, arrivals, models_max):
    waits = play(models, arrivals, models_max)
    assert any(model.pinned for model in models) or len(waits) == sum(map(len, arrivals))


def test_steady_traffic_for_a_loaded_model_passes_a_request_only_for_a_while():
    hog, rare = Model(60, 1), Model(60, 1)
    waits = play([hog, rare], [[0]] * 20 + [[0, 1]] + [[0]] * 200, 0)
    (wait,) = [wait for model, wait in waits if model is rare]
    assert PATIENCE <= wait <= PATIENCE + 2 * (LOAD + ANSWER) + STOP and hog.loads == 2


@pytest.mark.parametrize(("key", "rank"), [("person", 1), ("batch", 0)])
def test_a_chat_on_another_model_does_not_wait_for_a_whole_batch(key, rank):
    batch, chat = Model(60, 1, key="batch", rank=1), Model(60, 1, key=key, rank=rank)
    waits = play([batch, chat], [[0] * 200] + [[]] * 20 + [[1]], 0)
    (wait,) = [wait for model, wait in waits if model is chat]
    assert wait <= ANSWER + STOP + LOAD and len(waits) == 201 and batch.loads == 2


def test_a_low_batch_goes_on_under_endless_high_traffic_for_two_other_models():
    batch, others = Model(60, 1, rank=2), [Model(60, 1), Model(60, 1)]
    waits = play([batch, *others], [[0] * 6] + [[1], [2], [], []] * 150, 0)
    assert max(wait for model, wait in waits if model is batch) < 300


def loaded(key, needs, **more):
    return DeploymentView(key, [ReplicaView(State.LOADED)], needs, **more)


def wanted(needs, **more):
    return DeploymentView("new", [ReplicaView(State.UNLOADED)], needs, waiting_since=0, **more)


def test_only_what_frees_the_right_memory_is_evicted_least_recently_used_first():
    deployments = [
        loaded("cpu", {"host": 50}),
        loaded("old", {"gpu": 40}, last_used=1),
        loaded("recent", {"gpu": 40}, last_used=2),
    ]
    limits = Limits(0, {"gpu": 100, "host": 100})
    assert decide([*deployments, wanted({"gpu": 50})], limits, 3).stop == {"old": "room"}
    assert decide([*deployments, wanted({"gpu": 10})], limits, 3).start == [("new", 0)]
    assert decide(
        [*deployments, wanted({"gpu": 10}, needs_exclusive_memory=True)], limits, 3
    ).stop.keys() == {"old", "recent"}


def test_an_idle_worker_sleeps_on_time_unless_pinned():
    deployments = [
        loaded("a", {}, last_used=10, idle_limit=5),
        loaded("b", {}, last_used=0, idle_limit=5, pinned=True),
    ]
    assert (decide(deployments, Limits(), 12).stop, decide(deployments, Limits(), 12).wake_at) == (
        {},
        15,
    )
    assert decide(deployments, Limits(), 15).stop == {"a": "idle"}
