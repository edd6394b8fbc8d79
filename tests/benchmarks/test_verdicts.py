import math
import random
from itertools import count, cycle

import pytest

from benchmarks.results import LOOKS, OLLAMA, OURS, Rounds, Row, Target, Verdict, settle

FASTER = Target("speed", "Speed", "tokens/s", OLLAMA, 1, at_least=True)
CHEAPER = Target("cost", "Cost", "ms", OLLAMA, 0.1)
SMALL = Target("size", "Size", "MB", None, 250)


def rounds_of(ours, theirs):
    return Rounds({OURS: cycle(ours), OLLAMA: cycle(theirs)}, next, warm_up=False)


@pytest.mark.parametrize(
    ("target", "ours", "theirs", "verdict"),
    [
        (FASTER, [120, 121, 122], [100, 101, 100], Verdict.MET),
        (FASTER, [80, 81, 82], [100, 101, 100], Verdict.MISSED),
        (FASTER, [35.3, 25.5, 37.7], [24.9, 38.1, 23.1], Verdict.UNRESOLVED),
        (FASTER, [100, 100, 100], [100, 100, 100], Verdict.MET),
        (CHEAPER, [-2, -3, -2.5], [19, 20, 21], Verdict.MET),
        (CHEAPER, [9, 10, 11], [19, 20, 21], Verdict.MISSED),
        (CHEAPER, [1.7, 2.1, 1.9], [20, 20, 20], Verdict.UNRESOLVED),
        (CHEAPER, [0.01, 0.01, 0.01], [-1, 5, 2], Verdict.UNRESOLVED),
        (SMALL, [160, 161, 162], [], Verdict.MET),
        (SMALL, [300, 301, 302], [], Verdict.MISSED),
        (SMALL, [200, 240, 280], [], Verdict.UNRESOLVED),
    ],
)
def test_a_verdict_needs_the_whole_interval_on_one_side(target, ours, theirs, verdict):
    assert Row(target, {OURS: ours, OLLAMA: theirs}).verdict is verdict


def test_a_figure_without_a_peer_gets_students_interval():
    reach = 9.925 / math.sqrt(3)
    assert Row(SMALL, {OURS: [9, 10, 11]}).interval == pytest.approx((10 - reach, 10 + reach))


def test_drift_that_moves_both_sides_cancels():
    theirs = [60, 70, 80, 90, 100, 110]
    row = Row(FASTER, {OURS: [1.02 * speed for speed in theirs], OLLAMA: theirs})
    assert row.interval == pytest.approx((1.02, 1.02))


@pytest.mark.parametrize(("rounds", "t"), LOOKS.items())
def test_each_look_leaves_half_a_percent_on_a_side(rounds, t):
    free, steps = rounds - 1, 2000
    scale = math.gamma(rounds / 2) / math.gamma(free / 2) / math.sqrt(free * math.pi)
    points = (t * (step + 0.5) / steps for step in range(steps))
    inside = sum(scale * (1 + x * x / free) ** (-rounds / 2) for x in points) * t / steps
    assert 0.5 - inside == pytest.approx(0.005, rel=0.01)


def test_repeated_looks_seldom_pass_a_side_that_is_just_too_slow():
    chance = random.Random(0)
    peers = {OURS: 99.9, OLLAMA: 100}
    rows = [settle(FASTER, Rounds(peers, lambda mean: chance.gauss(mean, 10))) for _ in range(300)]
    assert sum(row.verdict is Verdict.MET for row in rows) <= 0.05 * len(rows)


def test_rounds_stop_at_the_first_verdict():
    clear = settle(FASTER, rounds_of([200, 201], [100]))
    close = settle(FASTER, rounds_of([100, 110], [100]))
    assert (clear.verdict, clear.rounds) == (Verdict.MET, 3)
    assert (close.verdict, close.rounds) == (Verdict.MET, 12)


@pytest.mark.parametrize(("cap", "rounds"), [(3, 3), (10, 8), (64, 64)])
def test_a_tie_is_unresolved_at_the_cap_on_rounds(cap, rounds):
    row = settle(FASTER, rounds_of([90, 110], [100]), cap)
    assert (row.verdict, row.rounds) == (Verdict.UNRESOLVED, rounds)


def test_no_look_is_begun_that_would_pass_the_time_allowed():
    spent = []

    def measure(figures):
        spent.append(2)
        return next(figures)

    rounds = Rounds({OURS: cycle([90, 110]), OLLAMA: cycle([100])}, measure)
    row = settle(FASTER, rounds, clock=lambda: sum(spent))
    assert (row.verdict, row.rounds) == (Verdict.UNRESOLVED, 8)
    assert sum(spent) <= FASTER.seconds


def test_peers_take_turns_to_go_first_and_the_warm_up_is_dropped():
    order = count()
    rounds = Rounds({"a": None, "b": None}, lambda _: next(order))
    rounds(1)
    assert rounds(3) == {"a": [2, 5, 6], "b": [3, 4, 7]}


def test_a_second_row_uses_the_rounds_already_taken():
    rounds = rounds_of([200, 201], [100])
    rounds(12)
    assert settle(FASTER, rounds).rounds == 12
