"""The parser's rules, on the shared cases and at the awkward boundaries."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.chat.events import CallArguments, CallEnd, Text
from gateway.families.table import FAMILIES
from tests.support.cases import function, load_cases, trimmed
from tests.support.dialects import parse, parser_for, prompt_for, result_of

HABITS = [
    {"request": {}} | case
    for case in load_cases("habits")
    if "route" not in case and "{EOS" not in case["reply"]
]
CASES = load_cases("dialects") + HABITS
WHOLE = [case for case in CASES if case["expect"]["finish"] != "length"]
seeded = settings(derandomize=True, deadline=None, database=None)


def parse_case(case, chunks, **options):
    lead = prompt_for(case["template"], **case["request"]).opening.lead
    return parse(
        case["template"],
        chunks,
        lead,
        parallel=case["request"].get("parallel_tool_calls", True),
        **options,
    )


def xml(name, **arguments):
    parameters = "".join(
        f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in arguments.items()
    )
    return f"<tool_call>\n<function={name}>\n{parameters}</function>\n</tool_call>"


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_case_whole_and_a_character_at_a_time(case):
    cut = case["expect"]["finish"] == "length"
    reply = case["reply"][:180] if cut else case["reply"]
    whole = parse_case(case, reply, cut=cut)
    expected = {key: value for key, value in case["expect"].items() if key != "finish"}
    assert trimmed(whole, expected) == expected
    assert parse_case(case, list(reply), cut=cut) == whole
    assert parse_case(case, list(reply), cut=cut, stream_arguments=True) == whole


@pytest.mark.parametrize(
    "case",
    [case for case in WHOLE if case["id"].endswith(("types", "two-calls"))],
    ids=lambda c: c["id"],
)
def test_a_limit_anywhere_never_makes_a_wrong_call(case):
    lead = prompt_for(case["template"], **case["request"]).opening.lead
    for size in range(len(case["reply"])):
        result = parse(case["template"], case["reply"][:size], lead, cut=True)
        assert result["calls"] == case["expect"]["calls"][: len(result["calls"])]
        assert "Paris" not in result["content"] and "007" not in result["content"]


@settings(seeded, max_examples=500)
@given(st.data())
def test_any_chunking_of_a_damaged_reply_gives_one_result(data):
    case = data.draw(st.sampled_from(WHOLE))
    parts = re.findall(r"<[^<>]*>|\w+|.", case["reply"], re.DOTALL)
    index = st.integers(0, len(parts) - 1)
    for at, other in data.draw(st.lists(st.tuples(index, st.none() | index), max_size=4)):
        parts[at] = "" if other is None else parts[other]
    text = "".join(parts)[: data.draw(st.none() | st.integers(0, len(case["reply"])))]
    cuts = sorted(data.draw(st.sets(st.integers(0, len(text)), max_size=30)))
    chunks = [text[start:end] for start, end in zip([0, *cuts], [*cuts, len(text)], strict=True)]
    cut = data.draw(st.booleans())
    whole = parse_case(case, text, cut=cut)
    assert parse_case(case, chunks, cut=cut) == whole == parse_case(case, list(text), cut=cut)


@settings(seeded, max_examples=300)
@given(st.sampled_from(FAMILIES), st.text("ab <>|/[]{}`\n_北", max_size=40))
def test_text_that_is_no_marker_is_kept(family, text):
    assert parse(family.name, list(f"So {text}"))["content"] == f"So {text}"


def test_only_a_possible_marker_is_held_back():
    parser = parser_for("qwen3.5")
    assert parser.feed("a < b and <tool") == [Text("a < b and ")]
    assert parser.feed("box> ") == [Text("<toolbox> ")]


@pytest.mark.parametrize(
    ("family", "reply", "content", "calls", "repairs"),
    [
        ("qwen3-coder", "Use the <tool_call> tag.", "Use the <tool_call> tag.", [], []),
        ("glm4", "Use the <tool_call> tag.", "Use the <tool_call> tag.", [], []),
        (
            "glm4",
            "Say `<tool_call>clock</tool_call>`.",
            "Say `<tool_call>clock</tool_call>`.",
            [],
            [],
        ),
        (
            "glm4",
            "~~~\n<tool_call>clock</tool_call>\n~~~",
            "~~~\n<tool_call>clock</tool_call>\n~~~",
            [],
            [],
        ),
        ("glm4", "```\nx\n```\n<tool_call>clock</tool_call>", "```\nx\n```", [["clock", {}]], []),
        ("glm4", "A.<tool_call>clock</tool_call>\nB.", "A.\nB.", [["clock", {}]], []),
        ("qwen3", "Write <think> and </think>.", "Write <think> and </think>.", [], []),
        ("qwen3", "<think>a</think>\n\n    indented\n", "    indented\n", [], []),
        ("qwen3-coder", xml("launch"), "", [], ["unknown_tool"]),
        (
            "qwen3-coder",
            xml("edit", text="a\n</parameter>\nb"),
            "",
            [["edit", {"text": "a\n</parameter>\nb"}]],
            [],
        ),
        ("qwen3-coder", xml("edit", text=""), "", [["edit", {"text": ""}]], []),
        ("qwen3-coder", xml("edit", text="12"), "", [["edit", {"text": "12"}]], []),
        (
            "qwen3-coder",
            xml("find", code="x", tags="['a']"),
            "",
            [["find", {"code": "x", "tags": ["a"]}]],
            [],
        ),
        (
            "qwen3-coder",
            "<tool_call>\n<function=edit>\noops",
            "<tool_call>\n<function=edit>\noops",
            [],
            ["malformed_call"],
        ),
        (
            "hermes",
            '<tool_call>{"arguments": {"city": "A"}, "name": "weather"}</tool_call>',
            "",
            [["weather", {"city": "A"}]],
            [],
        ),
        (
            "hermes",
            r'<tool_call>{"name": "weather", "arguments": "{\"city\": \"A\"}"}</tool_call>',
            "",
            [["weather", {"city": "A"}]],
            [],
        ),
        (
            "hermes",
            '<tool_call>{"name": "edit", "arguments": {"text": "a\n</tool_call>",}}',
            "",
            [["edit", {"text": "a\n</tool_call>"}]],
            ["unclosed_call"],
        ),
        (
            "hermes",
            '<tool_call>{"name": "find", "arguments": {"code": 7, "limit": "3"}}</tool_call>',
            "",
            [["find", {"code": "7", "limit": 3}]],
            ["argument_type"],
        ),
        ("hermes", '<tool_call>{"name": "edit", "arguments": {"text": "ab', "", [], ["cut_call"]),
        (
            "llama3",
            '{"name": "Oslo", "parameters": {}}',
            '{"name": "Oslo", "parameters": {}}',
            [],
            [],
        ),
        (
            "llama3",
            '<|python_tag|>{"type": "function", "name": "clock", "parameters": {}}',
            "",
            [["clock", {}]],
            [],
        ),
        (
            "lfm2",
            "<|tool_call_start|>[edit(text='it's')]<|tool_call_end|>",
            "",
            [["edit", {"text": "it's"}]],
            [],
        ),
    ],
)
def test_rule(family, reply, content, calls, repairs):
    assert parse(family, list(reply)) == {
        "reasoning": "a" * ("<think>a" in reply),
        "content": content,
        "calls": calls,
        "repairs": repairs,
    }


def test_a_broken_draft_does_not_swallow_the_end_of_its_thought():
    draft = "Maybe <tool_call>\n<function=edit>\n<parameter=text>\nno."
    result = parse("qwen3.5", list(f"{draft}\n</think>\n\nDone."), "<think>")
    assert (result["reasoning"], result["content"], result["calls"]) == (draft, "Done.", [])


def test_a_call_in_a_thought_counts_only_if_the_model_ends_the_turn_on_it():
    for reply, cut in [(f"Hm. {xml('clock')}", True), (f"Hm. {xml('clock')} or not", False)]:
        assert parse("qwen3.5", reply, "<think>", cut=cut) == {
            "reasoning": reply,
            "content": "",
            "calls": [],
            "repairs": [],
        }


def test_a_call_that_is_not_allowed_is_dropped():
    result = parse("qwen3-coder", xml("clock") + xml("weather", city="A"), allowed={"weather"})
    assert (result["calls"], result["repairs"]) == (
        [["weather", {"city": "A"}]],
        ["call_not_allowed"],
    )


def test_a_union_takes_the_type_that_the_text_fits():
    optional = {"anyOf": [{"type": "string"}, {"type": "null"}]}
    tools = [
        function("set", [], a=optional, b=optional, c={"type": "boolean"}, d={"type": "number"})
    ]
    result = parse("qwen3-coder", xml("set", a="null", b="12", c="True", d="1.50"), tools=tools)
    assert result["calls"] == [["set", {"a": None, "b": "12", "c": True, "d": 1.5}]]


def test_streamed_arguments_are_never_valid_before_the_call_is_whole():
    parser, sent = parser_for("qwen3-coder", stream_arguments=True), []
    for character in xml("edit", text="some text"):
        events = parser.feed(character)
        sent += [event.text for event in events if isinstance(event, CallArguments)]
        if CallEnd() in events:
            break
        with pytest.raises(json.JSONDecodeError):
            json.loads("".join(sent))
    assert json.loads("".join(sent)) == {"text": "some text"} and len(sent) > 9


def test_a_control_token_is_a_marker_only_when_sampled():
    parser = parser_for("ministral", control_tokens=("[THINK]", "[/THINK]"))
    chunks = ["[THINK]", "Say [/THI", "NK] here", "[/THINK]", "A ", "[THINK]", "b [THI", "NK]"]
    events = [
        event
        for chunk in chunks
        for event in parser.feed(chunk, control=chunk in ("[THINK]", "[/THINK]"))
    ]
    result = result_of(events + parser.finish())
    assert (result["reasoning"], result["content"]) == ("Say [/THINK] here", "A b [THINK]")


def test_deep_nesting_is_a_malformed_call():
    reply = '<tool_call>{"name": "find", "arguments": {"tags": ' + "[" * 5000
    assert parse("hermes", reply)["repairs"] == ["malformed_call"]


def test_an_action_opener_ends_a_thought():
    action = '<|START_ACTION|>[{"tool_name": "clock", "parameters": {}}]<|END_ACTION|>'
    result = parse("cohere2-moe", f"Hm.{action}Asked.", "<|START_THINKING|>")
    assert (result["reasoning"], result["content"], result["calls"]) == (
        "Hm.",
        "Asked.",
        [["clock", {}]],
    )


def test_streamed_json_that_is_cut_before_its_closing_tag_stays_open():
    parser = parser_for("hermes", stream_arguments=True)
    events = parser.feed(
        '<tool_call>\n{"name": "edit", "arguments": {"text": "a"}}\n</tool'
    ) + parser.finish(cut=True)
    assert (
        "".join(event.text for event in events if isinstance(event, CallArguments))
        == '{"text": "a"'
    )
