"""The order in which requests get slots, with no worker process."""

import asyncio
import math
import random
from collections import Counter
from types import SimpleNamespace

import pytest

from gateway.routing.admission import Admission
from gateway.routing.queue import MOST_PASSES, Waiter
from gateway.routing.replica import Replica
from gateway.routing.states import Event
from gateway.routing.ticket import Claim, Ticket


class Machine:
    def __init__(self, slots, shared_tokens=0):
        self.replica = Replica(0)
        props = SimpleNamespace(slots=slots)
        self.replica.worker = SimpleNamespace(props=props, shared_tokens=shared_tokens)
        self.replica.on(Event.START)
        self.replica.on(Event.LOAD_FINISHED)
        self.admission, self.taken = Admission([self.replica]), Counter()
        self.loop, self.clock, self.overdue = asyncio.new_event_loop(), 0, -1
        self.loop.close()  # Its futures only hold results.

    def ask(self, key="", tokens=0, **fields):
        self.clock += 1
        ticket = Ticket(key=key, claim=Claim(tokens), since=self.clock, **fields)
        self.admission.queue_of(ticket).join(Waiter(ticket, self.loop.create_future()))
        self.admission.grant(math.inf, self.overdue, self.taken)
        return ticket

    def finish(self, index=0):
        ticket = self.running[index]
        self.replica.release(ticket)
        self.taken[ticket.key] -= 1
        self.admission.grant(math.inf, self.overdue, self.taken)
        return ticket

    @property
    def running(self):
        return self.replica.running


@pytest.mark.parametrize("slots", [1, 4])
def test_a_chat_takes_the_first_slot_that_a_batch_frees(slots):
    machine = Machine(slots)
    for _ in range(200):
        machine.ask("batch")
    for _ in range(20):
        chat = machine.ask("person")
        machine.finish()
        assert chat in machine.running
        machine.finish(machine.running.index(chat))


def test_priority_comes_first_and_a_low_one_still_gets_its_turn():
    machine = Machine(1)
    machine.ask("first")
    machine.ask("a", priority="low")
    machine.ask("b")
    for _ in range(20):
        machine.ask("c", priority="high")
    order = [machine.finish().key for _ in range(23)][1:]
    assert order[:MOST_PASSES] == ["c"] * MOST_PASSES
    assert order[MOST_PASSES : MOST_PASSES + 2] == ["b", "a"]


def test_a_keys_slots_hold_only_that_key_back():
    machine = Machine(4)
    for _ in range(5):
        machine.ask("batch", key_slots=2)
    machine.ask("person")
    assert [ticket.key for ticket in machine.running] == ["batch", "batch", "person"]


def test_small_requests_pass_a_large_one_only_until_it_is_overdue():
    machine = Machine(4, shared_tokens=1000)
    machine.ask(tokens=300)
    large = machine.ask(tokens=900)
    assert machine.ask(tokens=10) in machine.running
    machine.overdue = large.since
    assert machine.ask(tokens=200) not in machine.running
    machine.finish()
    assert large in machine.running


@pytest.mark.parametrize("seed", range(30))
def test_limits_hold_and_everyone_is_served(seed):
    dice, machine, served = random.Random(seed), Machine(4, shared_tokens=1000), 0
    for _ in range(200):
        key = dice.choice("abc")
        fields = {"priority": dice.choice(["high", "normal", "low"]), "alone": dice.random() < 0.05}
        machine.ask(key, dice.choice([5, 300, 800]), key_slots=1 if key == "a" else None, **fields)
        while machine.running and dice.random() < 0.45:
            machine.finish(dice.randrange(len(machine.running)))
            served += 1
        running = machine.running
        assert len(running) <= 4 and sum(ticket.claim.prompt for ticket in running) <= 1000
        assert len(running) == 1 or not any(ticket.alone for ticket in running)
        assert machine.taken["a"] <= 1
    while machine.running:
        machine.finish()
        served += 1
    assert served == 200
