"""Real workers process little more than a perfect cache would. `make bench` runs longer ones."""

from functools import partial

import pytest

from tests.support import lab, sessions
from tests.support.sessions import tokens_over_floor

pytestmark = pytest.mark.slow

CASES = {
    "new tasks": (sessions.new_tasks, "hybrid"),
    "a title, then a swap": (partial(sessions.swap_after_title, rounds=2), "hybrid"),
    # One chat more than a worker has slots.
    "many chats": (partial(sessions.swap_many_chats, people=5, rounds=2), "dense"),
    "a restart": (partial(sessions.restart, rounds=2), "sliding"),
}


@pytest.mark.parametrize(("session", "shape"), CASES.values(), ids=CASES)
def test_no_prompt_is_processed_twice(tmp_path, session, shape):
    if lab.NEW_BUILD != lab.SOURCE_BUILD:
        shape = "dense"  # Build 9222's files hold no checkpoints.
    # A count far below the floor would mean that the logs were misread.
    assert 0.9 <= tokens_over_floor(tmp_path, session, shape) <= 1.15
