import pytest

from tests.agents.test_histories import calling, result, say
from tests.support.cases import TOOLS
from tests.support.dialects import TEMPLATES, plan_for

SYSTEM = say("system", "Say go when you may go on.")


@pytest.mark.parametrize("family", sorted(TEMPLATES))
def test_partings_stand_before_the_first_and_the_last_user_message(family):
    turns = [SYSTEM, say("user", " Zqfirst\n"), say("assistant", "Yes."), say("user", "go")]
    plan = plan_for(family, [*turns, calling("a"), result("You may go now.", "a")], tools=TOOLS)
    first, last = plan.partings.places
    assert plan.prompt[first:].startswith("Zqfirst")
    assert plan.prompt[last : plan.partings.asked] == "go"
    assert plan.prompt.index("Yes.") < last < plan.prompt.index("You may go now.")


@pytest.mark.parametrize("thinking", [True, False])
def test_the_next_turn_repeats_the_stable_part(thinking):
    turns = [SYSTEM, say("user", "Hi")]
    plan = plan_for("qwen3.5", turns, enable_thinking=thinking)
    later = plan_for("qwen3.5", [*turns, say("assistant", "Yes."), say("user", "More")]).prompt
    assert later.startswith(plan.prompt[: plan.partings.stable] + "Yes.")
