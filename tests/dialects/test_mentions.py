"""Markers that are spoken of, and slips that come in combination, without a worker."""

import pytest

from gateway.chat.messages import ToolCall
from gateway.families.table import FAMILIES
from gateway.prompt.template.call_writer import written_calls
from tests.support.cases import TOOLS
from tests.support.dialects import TEMPLATES, parse, parser_for, prompt_for
from tests.support.servers import HELLO

LIMA, ROME = (["weather", {"city": city}] for city in ("Lima", "Rome"))
LOOSE = "<function=weather>\n<parameter=city>\nLima\n</parameter>\n</function>"
CALL = f"<tool_call>\n{LOOSE}\n</tool_call>"
JSON_CALL = '{"name": "weather", "arguments": {"city": "Lima"}}'
GEMMA_CALL = 'call:weather{city:<|"|>Lima<|"|>}<tool_call|>'


def both(family, text, **options):
    whole = parse(family, text, **options)
    assert parse(family, list(text), **options) == whole
    return whole


@pytest.mark.parametrize(
    "text",
    [
        "I will wrap it in a ```python block.",
        "The closing ` ``` ` is missing.",
        "The error is:\n\n    foo(bar)\n    ~~~^^^^^\n\nLet me look.",
        "```markdown\n# Use\n```bash\nls\n```\nDone.\n```",
    ],
)
def test_what_leaves_no_fence_open_hides_no_call(text):
    for family in FAMILIES:
        call = written_calls(family.calls, [ToolCall(*LIMA)])
        assert both(family.name, f"{text}\n{call}")["calls"] == [LIMA], family.name


@pytest.mark.parametrize(
    "text",
    [
        f"Like this: ```xml\n{CALL}\n```",
        f"1. ```\n{CALL}\n```",
        f"~~~ xml\n{CALL}\n~~~",
        f"```md\n```sh\nls\n```\n{CALL}\n```",
        f"Write `{CALL}` to call it.",
        f"It looks like `Sure. {CALL}` in the log.",
        "With no arguments it writes <function=clock></function>\nand that is all.",
    ],
)
def test_an_example_stays_whole_as_text(text):
    result = both("qwen3-coder", text)
    assert (result["content"], result["calls"]) == (text, [])


@pytest.mark.parametrize(
    "thought",
    [
        "It strips `<think>...</think>` blocks.",
        'The pattern r"<think>(.*?)</think>" is lazy.',
        'It splits at "\\n</think>\\n\\n" first.',
        "A <think>...</think> block comes first.",
        "So:\n```\n<think>\nx\n</think>\nYes.\n```\nIt is well formed.",
        "It ends with\n```\n</think>\n```\nas it should.",
        "A draft:\n" + LOOSE + "\nBut no.",
    ],
)
def test_a_thought_goes_on_past_what_it_quotes(thought):
    result = both("qwen3.5", f"<think>\n{thought}\n</think>\n\n{CALL}")
    assert (result["reasoning"], result["content"], result["calls"]) == (thought, "", [LIMA])


@pytest.mark.parametrize(
    "thought", ["Press ` now", 'He said "go', "It has <think> tags.", "Code:\n```py\nx = 1"]
)
@pytest.mark.parametrize("answer", ["Yes.", "\n\n```py\ny = 2\n```"])
def test_a_stray_mark_does_not_keep_a_thought_open(thought, answer):
    result = both("glm4", f"<think>{thought}</think>{answer}")
    assert (result["reasoning"], result["content"]) == (thought, answer.strip())


@pytest.mark.parametrize(
    ("before", "is_mention"),
    [
        ("It matches `^", True),
        ("I need no **", True),
        ("Qwen uses the ", True),
        ("调用以", True),
        ("<think>I will look.", False),
        ("Let me look:", False),
        ("I will look. ", False),
        ("Looking\n", False),
    ],
)
def test_the_grammar_lets_go_of_an_opener_inside_a_phrase(before, is_mention):
    parser = parser_for("qwen3.5")
    parser.feed(f"{before}<tool_call>")
    assert bool(parser.mentions) is is_mention


@pytest.mark.parametrize(
    ("family", "reply", "content", "calls"),
    [
        ("qwen3-coder", f"Let me look {CALL}", "Let me look", [LIMA]),
        ("qwen3-coder", f"Let me look {LOOSE}\n</tool_call>", "Let me look", [LIMA]),
        ("qwen3-coder", f"A stray ` here. {CALL}", "A stray ` here.", [LIMA]),
        ("qwen3.5", f"<think>\nHm.\n{LOOSE}\n</tool_call>", "", []),
        (
            "qwen3-coder",
            f"{CALL}\n{CALL.replace('Lima', 'Rome')}".replace("</parameter>\n", ""),
            "",
            [LIMA, ROME],
        ),
        (
            "qwen3-coder",
            "<function=find>\n<parameter=code>k9<parameter=limit>2\n</function>",
            "",
            [["find", {"code": "k9", "limit": 2}]],
        ),
        ("gemma4", "It is mild.<|channel>thought\n<channel|>", "It is mild.", []),
        ("gemma4", f"Let me look.{GEMMA_CALL}", "Let me look.", [LIMA]),
        ("hermes", '{"arguments": {"city": "Lima"}, "name": "weather"}', "", [LIMA]),
        ("hermes", '{"arguments": [1], "name": "Ada"}', '{"arguments": [1], "name": "Ada"}', []),
        ("hermes", f"<tools>\n{JSON_CALL}\n{JSON_CALL}\n</tools>", "", [LIMA, LIMA]),
        ("llama3", f"<|python_tag|>{JSON_CALL}\n{JSON_CALL}", "", [LIMA, LIMA]),
        ("llama3", f"<|python_tag|>{JSON_CALL}, {JSON_CALL}", "", [LIMA, LIMA]),
        ("llama3", f"{JSON_CALL}, then we see.", ", then we see.", [LIMA]),
        ("laguna", f"{JSON_CALL}\n</assistant>\n<user>More.", "", [LIMA]),
        ("laguna", "<tool_call>clock</tool_call>\n</assistant>\n<user>More.", "", [["clock", {}]]),
        ("laguna", "<think>Hm.\n</assistant>\n<user>More.</think>Yes.", "", []),
        ("gpt-oss", "<|channel|>final to=self<|message|>Yes.", "Yes.", []),
        ("gpt-oss", '<|channel|>commentary to=weather\n<|message|>{"city":"Lima"}', "", [LIMA]),
    ],
)
def test_slips(family, reply, content, calls):
    result = both(family, reply)
    assert (result["content"].strip(), result["calls"]) == (content, calls)


def test_a_header_is_no_text_where_no_tool_is_offered():
    assert both("gpt-oss", "<|channel|>final to=self<|message|>Yes.", tools=[])["content"] == "Yes."


@pytest.mark.parametrize(("family", "call"), [("qwen3-coder", LOOSE), ("gemma4", GEMMA_CALL)])
def test_a_turn_may_end_right_after_a_call_with_no_opener(family, call):
    parser = parser_for(family)
    parser.feed(call)
    parser.finish()
    assert parser.calls_sent == 1 and not parser.ended_in_call


def test_emphasis_hides_no_colon():
    parser = parser_for("hermes")
    parser.feed("**Let me check:**")
    assert parser.after_colon


@pytest.mark.parametrize("family", TEMPLATES)
@pytest.mark.parametrize("blank", [" ", "\n\n"])
def test_white_space_beside_a_call_leaves_the_turn_open(family, blank):
    def ending(text):
        call = {"id": "a", "function": {"name": "clock", "arguments": "{}"}}
        said = {"role": "assistant", "content": text, "tool_calls": [call]}
        result = {"role": "tool", "tool_call_id": "a", "content": "Znoon"}
        return prompt_for(family, [*HELLO, said, result], tools=TOOLS).text.split("Znoon")[1]

    assert ending(blank) == ending(None)
