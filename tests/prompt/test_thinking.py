"""Every spelling of the thinking switch, on real templates."""

import pytest

from gateway.chat.errors import GatewayError
from gateway.families.table import family_of
from gateway.presets.model import Profile
from tests.manual.meanings import FAMILY_TEMPLATES
from tests.support import lab
from tests.support.cases import load_cases
from tests.support.dialects import TEMPLATES, prompt_for
from tests.support.servers import HELLO


@pytest.mark.parametrize("case", load_cases("switches"), ids=lambda case: case["id"])
def test_switch(case):
    assert prompt_for(case["template"], **case["request"]).text.endswith(
        case["expect"]["prompt_ends"]
    )


@pytest.mark.parametrize(
    ("family", "fields", "kwargs"),
    [
        ("hy3", {"reasoning_effort": "minimal"}, {"reasoning_effort": "low"}),
        ("hy3", {"reasoning": {"effort": "max"}}, {"reasoning_effort": "high"}),
        (
            "hy3",
            {"chat_template_kwargs": {"reasoning_effort": "none"}},
            {"reasoning_effort": "no_think"},
        ),
        ("gpt-oss", {"think": "xhigh"}, {"reasoning_effort": "high"}),
        ("kimi-k3", {"reasoning_effort": "xhigh"}, {"thinking": True, "thinking_effort": "max"}),
        (
            "seed-oss",
            {"thinking": {"type": "enabled", "budget_tokens": 512}},
            {"thinking_budget": 512},
        ),
        (
            "cohere2-moe",
            {"think": False},
            {"reasoning": False, "skip_thinking": True, "reasoning_effort": "none"},
        ),
        (
            "qwen3",
            {"think": True, "chat_template_kwargs": {"enable_thinking": False}},
            {"enable_thinking": False},
        ),
        (
            "qwen3",
            {"chat_template_kwargs": {"enable_thinking": "false"}},
            {"enable_thinking": False},
        ),
        ("qwen3", {}, {}),
    ],
)
def test_kwargs(family, fields, kwargs):
    assert prompt_for(family, **fields).switch.kwargs == kwargs


def test_the_request_beats_the_preset_and_says_so():
    profile = Profile(template_kwargs={"enable_thinking": False, "tone": "dry"})
    assert prompt_for("qwen3.5", profile=profile).text.endswith("</think>\n\n")
    prompt = prompt_for("qwen3.5", profile=profile, reasoning_effort="low")
    assert prompt.text.endswith("<think>\n")
    assert prompt.switch.sources == {"enable_thinking": "request thinking", "tone": "preset kwargs"}
    assert prompt_for("hy3", profile=Profile(effort="low"), think=True).switch.kwargs == {
        "reasoning_effort": "low"
    }
    assert prompt_for("hy3", profile=Profile(effort="none"), think=True).switch.kwargs == {
        "reasoning_effort": "high"
    }


@pytest.mark.parametrize(
    ("family", "ending"),
    [
        ("stepfun", "<think>\n\n</think>\n"),
        ("minimax-m2", "<think>\n\n</think>\n\n"),
        ("kimi-k2-thinking", "<think></think>"),
        ("gpt-oss", "<|channel|>analysis<|message|><|end|><|start|>assistant"),
    ],
)
def test_off_closes_a_thought_that_the_template_has_no_switch_for(family, ending):
    assert prompt_for(family, think=False).text.endswith(ending)


def test_off_holds_after_a_result_where_the_template_opens_no_turn():
    call = {"id": "a", "function": {"name": "clock", "arguments": "{}"}}
    turns = [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "content": "Noon."}]
    assert prompt_for("deepseek-r1", [*HELLO, *turns], think=False).text.endswith(
        "<think>\n</think>\n\n"
    )


def test_an_unknown_level_lists_the_known_ones():
    with pytest.raises(GatewayError, match="none, minimal"):
        prompt_for("qwen3", reasoning_effort="extreme")


@pytest.mark.slow
def test_every_template_gets_the_dialect_that_the_docs_list():
    documented = {name: dialect for dialect, names in FAMILY_TEMPLATES.items() for name in names}
    found = {
        path.stem: getattr(family_of(path.read_text()), "name", "worker")
        for path in lab.templates_dir().glob("*.jinja")
    }
    assert found == documented
    assert all(
        family_of(lab.template(template)).name == name for name, template in TEMPLATES.items()
    )
