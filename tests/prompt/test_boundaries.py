import re

import pytest

from tests.prompt.test_histories import calling, result, say
from tests.support.cases import TOOLS
from tests.support.dialects import TEMPLATES, prompt_for

SYSTEM = say("system", "Say go when you may go on.")


@pytest.mark.parametrize("family", sorted(TEMPLATES))
def test_boundaries_stand_before_the_first_and_the_last_user_message(family):
    turns = [SYSTEM, say("user", " Zqfirst\n"), say("assistant", "Yes."), say("user", "go")]
    prompt = prompt_for(family, [*turns, calling("a"), result("You may go now.", "a")], tools=TOOLS)
    first, last = prompt.boundaries.starts
    assert prompt.text[first:].startswith("Zqfirst")
    assert prompt.text[last : prompt.boundaries.asked] == "go"
    assert prompt.text.index("Yes.") < last < prompt.text.index("You may go now.")


@pytest.mark.parametrize("thinking", [True, False])
def test_the_next_turn_repeats_the_stable_part(thinking):
    turns = [SYSTEM, say("user", "Hi")]
    prompt = prompt_for("qwen3.5", turns, enable_thinking=thinking)
    later = prompt_for("qwen3.5", [*turns, say("assistant", "Yes."), say("user", "More")]).text
    assert later.startswith(prompt.text[: prompt.boundaries.stable] + "Yes.")


@pytest.mark.parametrize("text", ["ok", "user", "y"])
def test_a_short_message_is_not_mistaken_for_other_text(text):
    turns = [say("system", f"Say {text}\n"), say("user", text), say("assistant", text)]
    prompt = prompt_for("hermes", [*turns, say("user", text), calling("a"), result(text, "a")])
    openings = [found.end() for found in re.finditer("<\\|im_start\\|>user\n", prompt.text)]
    assert [start - at for start, at in zip(prompt.boundaries.starts, openings, strict=False)] in (
        [0, 0],
        [],  # The template compares texts with this word, so the message gets no tag.
    )
    assert text == "user" or len(prompt.boundaries.starts) == 2


@pytest.mark.parametrize("family", sorted(TEMPLATES))
@pytest.mark.parametrize("text", [" a \n", "<tool_response>a</tool_response>", "a /nothink", " "])
def test_finding_them_changes_no_prompt(family, text, monkeypatch):
    turns = [SYSTEM, say("user", "Hi"), say("assistant", "Yes."), say("user", text)]
    tagged = prompt_for(family, turns).text
    monkeypatch.setattr("gateway.prompt.inputs.with_tags", lambda history, *_: history)
    assert tagged == prompt_for(family, turns).text
