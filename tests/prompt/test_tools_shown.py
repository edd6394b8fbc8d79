"""The model sees every tool whole, whatever its template leaves out."""

import re

import pytest

from gateway.presets.model import Profile
from tests.prompt.test_histories import ASK, calling, result, say
from tests.support.cases import STRING, TOOLS
from tests.support.dialects import TEMPLATES, prompt_for

NULL = {"type": "null"}


def described(name):
    return STRING | {"description": f"Zq{name}"}


def with_members(**members):
    return {"type": "object", "properties": members}


EDIT = with_members(Zqold_words=described("old"), Zqnew_words=STRING, Zqevery_match=STRING)
SCHEMAS = {
    "reference": with_members(to={"$ref": "#/$defs/A"}) | {"$defs": {"A": EDIT}},
    "whole reference": {"$ref": "#/definitions/A", "definitions": {"A": EDIT}},
    "optional": with_members(only={"anyOf": [EDIT, NULL]}),
    "choice": {"oneOf": [EDIT, with_members(Zqother=STRING)]},
    "list": with_members(edits={"type": "array", "items": EDIT}),
    "map": with_members(files={"type": "object", "additionalProperties": EDIT}),
    "nested": with_members(outer=with_members(inner=with_members(type=described("deep")))),
    "keywords": with_members(type=described("kind"), description=described("about")),
    "values": with_members(mode={"anyOf": [STRING | {"enum": ["Zqfast", "Zqslow"]}, NULL]}),
}


def tool(schema):
    function = {"name": "Zqname", "description": "Zqpurpose", "parameters": schema}
    return {"type": "function", "function": function}


@pytest.mark.parametrize("family", TEMPLATES)
def test_every_name_and_description_reaches_the_prompt(family):
    for name, schema in SCHEMAS.items():
        text = prompt_for(family, tools=[tool(schema)]).text
        assert [
            word for word in re.findall(r"Zq\w+", str(tool(schema))) if word not in text
        ] == [], name


@pytest.mark.parametrize("family", TEMPLATES)
def test_a_plain_tool_is_left_alone(family):
    plain = tool(with_members(city=described("city"), days={"type": "integer"}))
    assert "tool_fields" not in prompt_for(family, tools=[plain]).repairs


def test_only_the_hidden_parameter_is_added():
    schema = with_members(title=described("title"), type=described("kind"))
    prompt = prompt_for("gemma4", tools=[tool(schema)])
    assert prompt.text.count("Zqtitle") == prompt.text.count("Zqkind") == 1
    assert prompt.repairs == ["tool_fields"]


@pytest.mark.parametrize("template", ["google-gemma-2-2b-it", "microsoft-Phi-3.5-mini-instruct"])
def test_a_template_with_no_place_for_tools_gets_them_as_text(template):
    first = [say("system", "Zqsystem"), ASK]
    before = prompt_for(template, first, tools=TOOLS)
    after = prompt_for(template, [*first, calling("a"), result("Zqresult", "a")], tools=TOOLS)
    assert before.text.index("Zqsystem") < before.text.index('"name": "weather"')
    assert "tools_described" in before.repairs and '"weather' in before.grammar.rules.replace(
        "\\", ""
    )
    written = '<tool_call>\n{"name": "weather", "arguments": {"city": "Zqarg0"}}\n</tool_call>'
    assert after.text.startswith(before.text + written)
    assert "Result of the tool weather:\nZqresult" in after.text


def test_a_family_whose_template_lists_no_tools_is_shown_its_own_markers():
    opener = "<｜tool▁calls▁begin｜>"
    assert opener in prompt_for("deepseek-v3.1", control=[opener], tools=TOOLS).text


def test_tools_that_a_worker_would_drop_are_counted():
    prompt = prompt_for("google-gemma-2-2b-it", profile=Profile(dialect="worker"), tools=TOOLS)
    assert "tools_not_shown" in prompt.repairs
