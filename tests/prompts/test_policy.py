"""The prompt cache's decisions, on random conversations."""

import math
from itertools import takewhile

from hypothesis import given, settings
from hypothesis import strategies as st

from backends.workers.prompts import policy
from backends.workers.prompts.policy import Limits, Resident, Saved, before_turn
from backends.workers.prompts.prompt import BLOCK, Prompt

SIZES = st.sampled_from([5, 300, 1500, 4000])
MESSAGES = st.lists(st.tuples(st.sampled_from("ab北"), SIZES), min_size=2, max_size=5)
LIMITS = st.builds(Limits, st.booleans(), st.sampled_from([0, 9000, math.inf]), st.just(1e9))
seeded = settings(derandomize=True, deadline=None, max_examples=150)


def prompt_of(messages):
    """A system prompt, and then user messages."""
    texts = [f"<{letter * size}>" for letter, size in messages]
    history = "".join(texts)
    partings = tuple(sorted({len(texts[0]), len(history) - len(texts[-1])}))
    return Prompt(history + "think", None, len(history), partings, asked=len(history))


def resident_of(prompt, limits):
    return Resident(prompt, before_turn(prompt, [], None, [], limits).resumes, prompt.stable, 1.0)


def saved_of(resident, seconds=1.0):
    return Saved("name", resident.resumes, resident.size, seconds, 1)


PROMPTS = MESSAGES.map(prompt_of)
WORLDS = st.tuples(PROMPTS, st.lists(PROMPTS, max_size=4), st.lists(PROMPTS, max_size=4), LIMITS)


def decided(world):
    prompt, held, stored, limits = world
    residents = [resident_of(each, limits) for each in held]
    saved = [saved_of(resident_of(each, limits)) for each in stored]
    in_slot = residents[-1] if residents else None
    return residents, saved, before_turn(prompt, residents, in_slot, saved, limits)


@seeded
@given(PROMPTS, PROMPTS)
def test_marks_find_the_common_beginning_to_within_a_block(one, other):
    pairs = zip(one.text, other.text[: other.stable], strict=False)
    common = len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))
    assert common - BLOCK < one.reach(other.regular_marks) <= common


@seeded
@given(WORLDS)
def test_a_restore_is_the_longest_match(world):
    prompt, (_, saved, moves) = world[0], decided(world)
    if moves.restore:
        longest = max(prompt.reach(state.resumes) for state in saved)
        assert prompt.reach(moves.restore.resumes) == longest >= policy.WORTH_A_FILE


@seeded
@given(WORLDS)
def test_what_stays_fits_and_only_residents_move(world):
    residents, _, moves = decided(world)
    assert moves.continues not in moves.park
    assert len(set(moves.park)) == len(moves.park)
    assert set(moves.park) <= set(residents)
    staying = set(residents) - {*moves.park, moves.continues}
    assert sum(each.size for each in staying) <= world[3].room


@seeded
@given(WORLDS)
def test_only_partings_are_primed_and_only_where_it_pays(world):
    prompt, limits, (_, _, moves) = world[0], world[3], decided(world)
    assert set(moves.prime) <= set(prompt.partings if limits.needs_checkpoints else ())
    for before, cut in zip([0, *moves.prime], moves.prime, strict=False):
        assert cut - before >= policy.WORTH_A_ROUND_TRIP
    assert all(map(prompt.has, moves.resumes))
    assert list(moves.resumes) == sorted(moves.resumes)
    assert moves.resumes[-1].length == prompt.stable


@seeded
@given(MESSAGES, SIZES, st.booleans())
def test_an_ordinary_turn_moves_nothing(messages, size, needs_checkpoints):
    limits = Limits(needs_checkpoints, 0, 1e9)
    last = resident_of(prompt_of(messages), limits)
    moves = before_turn(prompt_of([*messages, ("c", size)]), [last], last, [saved_of(last)], limits)
    assert moves.continues is last
    assert (moves.park, moves.clear, moves.restore, moves.prime) == ([], False, None, [])


def test_a_subagent_does_not_cost_its_sibling_its_state():
    limits = Limits(True, math.inf, 1e9)
    first = resident_of(prompt_of([("a", 4000), ("b", 1500)]), limits)
    moves = before_turn(prompt_of([("a", 4000), ("c", 1500)]), [first], first, [], limits)
    assert (moves.park, moves.continues, moves.prime) == ([first], None, [])


def test_a_state_that_is_slower_to_move_than_to_compute_is_skipped():
    prompt = prompt_of([("a", 4000), ("b", 300)])
    fast, slow = Limits(False, 0, 1e6), Limits(False, 0, 1e3)
    resident = resident_of(prompt, fast)
    assert policy.is_worth_saving(resident, fast)
    assert not policy.is_worth_saving(resident, slow)
    assert before_turn(prompt, [], None, [saved_of(resident)], fast).restore
    assert not before_turn(prompt, [], None, [saved_of(resident)], slow).restore
