"""Untidy histories render under every family, with no text lost and a stable prefix."""

import re

import pytest

from gateway.chat.errors import GatewayError
from gateway.presets.model import Profile
from tests.support.cases import STRING, TOOLS
from tests.support.dialects import TEMPLATES, prompt_for


def say(role, text, **more):
    return {"role": role, "content": text, **more}


def calling(*ids, arguments='{"city": "Zq%s"}'):
    calls = [
        {"id": id, "function": {"name": "weather", "arguments": arguments % f"arg{i}"}}
        for i, id in enumerate(ids)
    ]
    return say("assistant", None, tool_calls=calls)


def result(text, id):
    return say("tool", text, tool_call_id=id)


ASK, ANSWER, AGAIN = say("user", "Zqask"), say("assistant", "Zqanswer"), say("user", "Zqagain")
ODDITIES = {
    "developer": [
        say("system", "Zqone"),
        say("developer", [{"type": "text", "text": "Zqtwo"}]),
        ASK,
    ],
    "late system": [say("system", "Zqone"), ASK, ANSWER, say("system", "Zqlate"), AGAIN],
    "system last": [ASK, say("system", "Zqlate")],
    "null and array content": [
        ASK,
        say("assistant", None),
        say("user", [{"type": "text", "text": "Zqa"}, "Zqb"]),
    ],
    "repeated roles": [ASK, say("user", "Zqmore"), ANSWER, say("assistant", "Zqalso"), AGAIN],
    "assistant first": [ANSWER, ASK],
    "only a system message": [say("system", "Zqone")],
    "long ids": [
        ASK,
        calling("call_long_0001", "call_long_0002"),
        result("Zqr1", "call_long_0001"),
        result("Zqr2", "call_long_0002"),
    ],
    "no ids": [ASK, calling(None), say("tool", "Zqr1")],
    "broken arguments": [ASK, calling("a", arguments='{"city": "Zq%s'), result("Zqr1", "a")],
    "orphan result": [ASK, ANSWER, result("Zqr1", "gone"), AGAIN],
    "orphan first": [result("Zqr1", "gone"), ASK],
    "orphan beside a result": [ASK, calling("a"), result("Zqr1", "a"), result("Zqr2", "gone")],
    "user after result": [ASK, calling("a"), result("Zqr1", "a"), AGAIN],
    "user before result": [ASK, calling("a"), AGAIN, result("Zqr1", "a")],
    "unanswered call": [ASK, calling("a"), AGAIN],
    "text beside a call": [ASK, calling("a") | {"content": "Zqbeside"}, result("Zqr1", "a")],
    "text before a call": [
        ASK,
        ANSWER,
        calling("a", "b"),
        result("Zqr1", "a"),
        result("Zqr2", "b"),
    ],
    "system in a tool loop": [say("system", "Zqone"), ASK, calling("a"), result("Zqr1", "a")],
    "call first": [calling("a"), result("Zqr1", "a"), ASK],
    "only a prefill": [ANSWER],
    "unknown role": [ASK, say("critic", "Zqcritic")],
    "inline reasoning": [ASK, say("assistant", "<think>Hm.</think>Zqanswer"), AGAIN],
}


@pytest.mark.parametrize("family", sorted(TEMPLATES))
def test_no_text_is_lost(family):
    lost = {}
    for name, messages in ODDITIES.items():
        prompt = prompt_for(family, messages, tools=TOOLS).text
        if missing := [text for text in re.findall(r"Zq\w+", str(messages)) if text not in prompt]:
            lost[name] = missing
    assert not lost


@pytest.mark.parametrize("family", sorted(TEMPLATES))
def test_a_late_system_message_leaves_the_prefix_alone(family):
    start = [say("system", "Zqone"), ASK, ANSWER, AGAIN, say("assistant", "Zqlast")]
    plain, late = (
        prompt_for(family, [*start, *more, ASK]).text for more in ([], [say("system", "Zqlate")])
    )
    assert "Zqlate" not in late[: late.index("Zqlast")]
    # Nemo's template moves the system prompt to the last user message.
    assert (
        family == "mistral-nemo" or late[: late.index("Zqlast")] == plain[: plain.index("Zqlast")]
    )


@pytest.mark.parametrize("family", ["qwen3.5", "gpt-oss", "ministral", "lfm2.5"])
@pytest.mark.parametrize(
    "spelling",
    [
        {"reasoning_content": "Zqwhy"},
        {"reasoning": "Zqwhy"},
        {"thinking": "Zqwhy"},
        {"reasoning_details": [{"type": "reasoning.text", "text": "Zqwhy"}]},
        {"content": [{"type": "thinking", "thinking": "Zqwhy"}]},
        {"content": "<think>\nZqwhy\n</think>\n\n"},
    ],
)
def test_reasoning_comes_back_under_any_name(family, spelling):
    def prompt(more):
        return prompt_for(family, [ASK, calling("a") | more, result("Zqr1", "a")], tools=TOOLS).text

    assert prompt(spelling) == prompt({"reasoning_content": "Zqwhy"}) and "Zqwhy" in prompt(
        spelling
    )


@pytest.mark.parametrize(
    ("family", "turn"),
    [
        ("mistral-small", "[/INST]Zqbeside\n[TOOL_CALLS]weather[CALL_ID]"),
        ("llama3", '<|end_header_id|>\n\nZqbeside\n{"name": "weather", '),
        ("command-r7b", "<|START_RESPONSE|>Zqbeside<|END_RESPONSE|><|START_ACTION|>"),
    ],
)
def test_text_that_a_template_drops_stays_in_the_turn_of_its_call(family, turn):
    assert turn in prompt_for(family, ODDITIES["text beside a call"], tools=TOOLS).text


def test_such_text_is_kept_where_a_template_opens_only_its_first_calls():
    turns = [
        calling("a"),
        result("Zqr1", "a"),
        calling("b") | {"content": "Zqbeside"},
        result("Zqr2", "b"),
    ]
    prompt = prompt_for("deepseek-ai-DeepSeek-R1-Distill-Llama-8B", [ASK, *turns], tools=TOOLS).text
    assert prompt.index("Zqr1") < prompt.index("Zqbeside") < prompt.index("Zqr2")


def test_a_forwarded_template_that_drops_such_text_gets_it_as_a_message():
    prompt = prompt_for("MiniMax-M1", ODDITIES["text beside a call"], tools=TOOLS)
    assert [message["content"] for message in prompt.messages] == [
        "Zqask",
        "Zqbeside",
        "",
        "Zqr1",
    ]


@pytest.mark.parametrize(
    "odd", [{"function_call": 7}, {"content": [{"type": "thinking", "thinking": [7]}]}]
)
def test_a_message_of_the_wrong_shape_is_the_clients_error(odd):
    with pytest.raises(GatewayError) as raised:
        prompt_for("qwen3", [ASK, ANSWER | odd, AGAIN])
    assert raised.value.status == 400


ODD_MEMBERS = {
    "a": {"type": ["string", "null"], "description": None},
    "b": {"type": "integer", "enum": [1, 2], "default": 1},
    "c": {"oneOf": [STRING, {"type": "integer"}], "default": 3},
    "d": {"anyOf": [{"$ref": "#/$defs/A"}, {"type": "null"}]},
    "e": {"type": "array", "items": True},
    "f": {},
}
DEFINED = {"$defs": {"A": {"type": "object", "properties": {"Zqkey": STRING}}}}
ODD_SCHEMAS = [
    {"type": "object"},
    {"properties": ODD_MEMBERS, "required": None},
    {"$ref": "#/$defs/A"},
]
ODD_TOOLS = [
    {"type": "function", "function": {"name": f"Zqtool{i}", "parameters": schema | DEFINED}}
    for i, schema in enumerate(ODD_SCHEMAS)
]


@pytest.mark.parametrize("template", [*TEMPLATES, "NousResearch-Hermes-3-Llama-3.1-8B-tool_use"])
def test_schemas_as_agents_send_them_are_rendered(template):
    prompt = prompt_for(template, tools=ODD_TOOLS).text
    assert set(re.findall(r"Zqtool\d", prompt)) == {"Zqtool0", "Zqtool1", "Zqtool2"}


def test_a_forwarded_tool_has_no_null_keywords():
    tool = {"type": "function", "function": {"name": "odd", "parameters": ODD_SCHEMAS[1]}}
    sent = prompt_for("GigaChat3-10B-A1.8B", tools=[tool]).fields["tools"][0]["function"][
        "parameters"
    ]
    assert "required" not in sent and sent["properties"]["a"] == {"type": ["string", "null"]}


@pytest.mark.parametrize("family", TEMPLATES)
def test_calls_and_results_are_paired_however_a_client_groups_and_orders_them(family):
    def prompt(*messages):
        return prompt_for(family, [say("user", "Go."), *messages], tools=TOOLS).text

    both, first, second = calling("a", "b"), result("Zone", "a"), result("Ztwo", "b")
    usual = prompt(both, first, second)
    assert prompt(both, second, first) == usual
    apart = [both | {"tool_calls": [call]} for call in both["tool_calls"]]
    assert prompt(*apart, first, second) == usual
    assert prompt(calling("a")) == prompt(calling("a"), result("No result was given.", "a"))


def test_only_what_the_template_needs_is_repaired_and_only_if_the_preset_allows():
    assert prompt_for("hermes", ODDITIES["late system"]).repairs == []
    assert prompt_for("qwen3.5", ODDITIES["late system"]).repairs == ["history_system"]
    with pytest.raises(GatewayError, match="template refused"):
        prompt_for("qwen3.5", ODDITIES["late system"], Profile(repair_history=False))
