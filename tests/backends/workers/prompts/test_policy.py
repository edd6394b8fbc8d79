"""Which slot a turn gets, without a worker."""

import random

from backends.workers.prompts import policy
from backends.workers.prompts.policy import Moves, Wait
from backends.workers.prompts.prompt import SlotPrompt
from backends.workers.prompts.table import Index, Saved, Slot, State

SYSTEM = "s" * 4000


def prompt_of(*messages, **more):
    text = SYSTEM + "".join(messages)
    return SlotPrompt(text, lambda *_: "", len(text), len(text), (len(SYSTEM),), **more)


def holding(number, prompt, done=None, **more):
    end = prompt.mark(len(prompt.text) if done is None else done)
    resumes = tuple(mark for mark in prompt.regular_marks if mark.length <= end.length)
    state = State(prompt, resumes, end, tokens=end.length)
    return Slot(number, prompt.owner, state, used=number + 1, **more)


def choose(prompt, slots, saved=None, **more):
    options = {"can_save": True, "needs_checkpoints": False, "may_wait": True} | more
    return policy.choose(prompt, slots, saved, **options)


def test_a_conversation_goes_on_in_its_slot_and_nothing_is_saved():
    slots = [holding(0, prompt_of("a" * 500)), holding(1, prompt_of("b" * 500)), Slot(2)]
    assert choose(prompt_of("a" * 500, "more"), slots) == Moves(slots[0], False, None)


def test_a_conversation_with_the_same_beginning_is_saved_before_it_is_overwritten():
    slots = [holding(0, prompt_of("a" * 500)), Slot(1)]
    assert choose(prompt_of("b" * 500), slots) == Moves(slots[0], True, None)


def test_what_cannot_be_saved_is_overwritten_only_for_a_greater_gain():
    slots = [holding(0, prompt_of("a" * 9000)), Slot(1)]
    assert choose(prompt_of("b"), slots, can_save=False).slot is slots[1]


def test_another_owners_state_is_of_no_use():
    slots = [holding(0, prompt_of("a" * 500, owner="x")), Slot(1)]
    assert choose(prompt_of("a" * 500, owner="y"), slots) == Moves(slots[1], False, None)
    slots[0].activity, slots[0].cuts = "priming", [len(SYSTEM)]
    assert isinstance(choose(prompt_of("a" * 500, owner="y"), slots), Moves)


def test_a_turn_waits_for_a_beginning_that_is_being_processed():
    leader = holding(0, prompt_of("a" * 500), done=0, activity="priming", cuts=[len(SYSTEM)])
    assert choose(prompt_of("b"), [leader, Slot(1)]) == Wait(leader, len(SYSTEM))


def test_a_turn_does_not_wait_for_much_more_than_it_gains():
    long = prompt_of("a" * 90_000)
    leader = holding(0, long, done=5000, activity="priming", cuts=[len(long.text)])
    assert isinstance(choose(prompt_of("b"), [leader, Slot(1)], may_wait=False), Moves)


def test_the_idle_slot_that_was_used_first_gives_way():
    slots = [holding(number, prompt_of(str(number))) for number in range(3)]
    slots[0].activity = "answering"
    assert policy.in_the_way(slots, 13_000, lambda state: False) is slots[1]
    assert policy.in_the_way(slots, 15_000, lambda state: False) is None
    assert policy.in_the_way(slots, 15_000, lambda state: True) is slots[1]


def test_the_index_finds_what_a_search_of_all_states_would():
    dice, index, states = random.Random(0), Index(), []

    def random_prompt():
        return prompt_of(*(dice.choice("ab") * dice.choice([7, 300]) for _ in range(5)))

    for number in range(60):
        prompt = random_prompt()
        *resumes, end = map(prompt.mark, sorted(dice.sample(range(1, len(prompt.text)), 3)))
        states.append(Saved(str(number), dice.choice("xy"), tuple(resumes), end, None, 1, 1, 10))
        index.add(states[-1])
        if number % 3 == 0:
            index.discard(states.pop(dice.randrange(len(states))))
        prompt = random_prompt()
        best = index.best("x", prompt, 0)
        reaches = [state.reach(prompt) for state in states if state.scope == "x"]
        assert (best.reach(prompt) if best else 0) == max(reaches, default=0)
        assert index.size == 10 * len(states)
