"""Whatever an agent does in the middle of a task, its earlier prompt begins its next."""

import pytest

from gateway.apis.anthropic import decode as anthropic
from gateway.apis.responses import decode as responses
from gateway.apis.responses.tools import Toolbox, tools_of
from gateway.observe.trace import Trace
from gateway.presets.model import Profile
from gateway.prompt.make import make_prompt
from gateway.prompt.model import ModelText
from gateway.web.fields import convert
from tests.prompt.test_histories import ASK, calling, result, say
from tests.support import lab
from tests.support.cases import TOOLS
from tests.support.dialects import TEMPLATES, prompt_for

QUERY = {"type": "object", "properties": {"query": {"type": "string"}}}
STATION = {"type": "object", "properties": {"Zqstation": {"type": "string"}}}
SEARCH = {"name": "search", "input_schema": QUERY}
TRAINS = {"name": "trains", "description": "Zqtrains", "input_schema": STATION}
DEFERRED = TRAINS | {"defer_loading": True}
FUNCTION = {"type": "function", "name": "trains", "description": "Zqtrains", "parameters": STATION}
CLIENT_SEARCH = {"type": "tool_search", "execution": "client", "parameters": QUERY}


def rendered(family, request):
    model = ModelText(lab.template(TEMPLATES[family]), bos="<s>", eos="</s>")
    return make_prompt(model, request, Profile())


def from_messages(messages, *tools, **more):
    return anthropic.decode({"messages": messages, "tools": list(tools), **more}, Trace())


def from_responses(items, *tools):
    raw = {"input": items, "tools": list(tools)}
    body = convert(raw, responses.Body)
    first, gained = tools_of(body.tools, items)
    return responses.decode(raw, body, items, Toolbox(first, Trace(), gained), Trace())


def searching(found):
    call = {"type": "tool_use", "id": "a", "name": "search", "input": {}}
    answer = {"type": "tool_result", "tool_use_id": "a", "content": found}
    return [ASK, say("assistant", [call]), say("user", [answer])]


REFERENCE = {"type": "tool_reference", "tool_name": "trains"}
ADDITION = {"type": "tool_addition", "tool": {"type": "tool_reference", "name": "trains"}}
CODEX_SEARCH = [ASK, {"type": "tool_search_call", "call_id": "a", "arguments": {}}]
OUTPUT = {"type": "tool_search_output", "call_id": "a"}
# The request before the tool is known, and the one that brings it.
FINDS = {
    "a reference": lambda: (
        from_messages([ASK], SEARCH),
        from_messages(searching([REFERENCE, REFERENCE]), DEFERRED, SEARCH),
    ),
    "an addition": lambda: (
        from_messages([ASK], SEARCH),
        from_messages([*searching("None."), say("system", [ADDITION])], DEFERRED, SEARCH),
    ),
    "a search's output": lambda: (
        from_responses([ASK], CLIENT_SEARCH),
        from_responses([*CODEX_SEARCH, OUTPUT | {"tools": [FUNCTION]}], CLIENT_SEARCH),
    ),
    "additional tools": lambda: (
        from_responses([ASK], CLIENT_SEARCH),
        from_responses(
            [*CODEX_SEARCH, OUTPUT, *[{"type": "additional_tools", "tools": [FUNCTION]}] * 2],
            CLIENT_SEARCH,
        ),
    ),
}


@pytest.mark.parametrize("way", FINDS)
def test_a_tool_that_is_found_is_described_once_where_it_is_found(way):
    for family in TEMPLATES:
        before, after = (rendered(family, request) for request in FINDS[way]())
        head, _, rest = after.text.partition("Zqask")
        assert head == before.text.partition("Zqask")[0], family
        assert rest.count("Zqtrains") == rest.count("Zqstation") == 1, family
        assert "Zqstation" in after.grammar.rules, family


@pytest.mark.parametrize(
    "request_",
    [
        from_messages([ASK], DEFERRED),
        from_messages([ASK], DEFERRED, SEARCH, {"type": "tool_search_tool_regex_20251119"}),
        from_messages([ASK], DEFERRED, SEARCH, tool_choice={"type": "tool", "name": "trains"}),
        from_responses([ASK], FUNCTION | {"defer_loading": True}, {"type": "tool_search"}),
    ],
)
def test_a_deferred_tool_that_nobody_could_find_is_listed(request_):
    assert "Zqtrains" in rendered("qwen3", request_).text.partition("Zqask")[0]


@pytest.mark.parametrize("family", ["qwen3.5", "qwen3", "glm4", "gpt-oss", "nemotron3"])
@pytest.mark.parametrize(
    "reminder",
    [
        say("system", "Zqremind"),
        say(
            "user",
            "<system-reminder>\nZqremind\n</system-reminder>\n<system-reminder>.</system-reminder>",
        ),
        say("user", "<subagent_notification>\nZqremind\n</subagent_notification>"),
    ],
)
def test_a_reminder_keeps_the_thoughts_of_the_task(family, reminder):
    task = [ASK, calling("a") | {"reasoning_content": "Zqwhy"}, result("Zqresult", "a")]
    before, after = (
        prompt_for(family, each, tools=TOOLS).text for each in (task, [*task, reminder])
    )
    start, _, rest = after.partition("Zqresult")
    assert start == before.partition("Zqresult")[0] and "Zqwhy" in start and "Zqremind" in rest


def test_what_the_user_says_beside_a_reminder_stays_a_turn_of_its_own():
    said = "<system-reminder>a</system-reminder>Stop.<system-reminder>b</system-reminder>"
    task = [ASK, calling("a"), result("Zqresult", "a"), say("user", said)]
    assert f"<|im_start|>user\n{said}<|im_end|>" in prompt_for("qwen3.5", task, tools=TOOLS).text
