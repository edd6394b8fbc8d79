import re

import pytest

from tests.prompt.test_histories import calling, result, say
from tests.support.cases import TOOLS
from tests.support.dialects import TEMPLATES, plan_for

SYSTEM = say("system", "Say go when you may go on.")


@pytest.mark.parametrize("family", sorted(TEMPLATES))
def test_boundaries_stand_before_the_first_and_the_last_user_message(family):
    turns = [SYSTEM, say("user", " Zqfirst\n"), say("assistant", "Yes."), say("user", "go")]
    plan = plan_for(family, [*turns, calling("a"), result("You may go now.", "a")], tools=TOOLS)
    first, last = plan.boundaries.starts
    assert plan.prompt[first:].startswith("Zqfirst")
    assert plan.prompt[last : plan.boundaries.asked] == "go"
    assert plan.prompt.index("Yes.") < last < plan.prompt.index("You may go now.")


@pytest.mark.parametrize("thinking", [True, False])
def test_the_next_turn_repeats_the_stable_part(thinking):
    turns = [SYSTEM, say("user", "Hi")]
    plan = plan_for("qwen3.5", turns, enable_thinking=thinking)
    later = plan_for("qwen3.5", [*turns, say("assistant", "Yes."), say("user", "More")]).prompt
    assert later.startswith(plan.prompt[: plan.boundaries.stable] + "Yes.")


@pytest.mark.parametrize("text", ["ok", "user", "y"])
def test_a_short_message_is_not_mistaken_for_other_text(text):
    turns = [say("system", f"Say {text}\n"), say("user", text), say("assistant", text)]
    plan = plan_for("hermes", [*turns, say("user", text), calling("a"), result(text, "a")])
    openings = [found.end() for found in re.finditer("<\\|im_start\\|>user\n", plan.prompt)]
    assert [start - at for start, at in zip(plan.boundaries.starts, openings, strict=False)] in (
        [0, 0],
        [],  # The template compares texts with this word, so the message gets no tag.
    )
    assert text == "user" or len(plan.boundaries.starts) == 2


@pytest.mark.parametrize("family", sorted(TEMPLATES))
@pytest.mark.parametrize("text", [" a \n", "<tool_response>a</tool_response>", "a /nothink", " "])
def test_finding_them_changes_no_prompt(family, text, monkeypatch):
    turns = [SYSTEM, say("user", "Hi"), say("assistant", "Yes."), say("user", text)]
    tagged = plan_for(family, turns).prompt
    monkeypatch.setattr("gateway.prompt.make.with_tags", lambda history, *_: history)
    assert tagged == plan_for(family, turns).prompt
