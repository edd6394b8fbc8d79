"""What is and is not a call, a loop or a marker, for every family and without a worker."""

import random
import textwrap
from pathlib import Path

import pytest

from gateway.apis.openai_chat.decode import decode
from gateway.chat.events import CallEnd, CallStart
from gateway.chat.messages import ToolCall
from gateway.dialects.forwarded.calls import ForwardedCalls
from gateway.dialects.loops import Limit, LoopWatch
from gateway.families.table import BY_NAME, FAMILIES
from gateway.presets.model import Profile
from gateway.prompt.make import make_prompt
from gateway.prompt.model import ModelText
from gateway.prompt.template.call_writer import written_calls
from tests.support import lab
from tests.support.cases import TOOLS
from tests.support.dialects import TEMPLATES, parse, parser_for, prompt_for, result_of
from tests.support.servers import HELLO

ROOT = Path(__file__).parents[2]
OWN_FILES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("gateway/**/*.py")])
FIND = ToolCall("find", {"code": "it's 007", "limit": 3, "tags": ["a", "b"]})
FOUND = [FIND.name, FIND.arguments]
JSON_CALL = '{"name": "clock", "arguments": {}}'
LONG_LINE = f"{'x' * 190} the `configure_everything` helper {'and more ' * 40}reads `f()`"
every_family = pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.name)
WITH_INNER_OPENER = [family for family in FAMILIES if family.calls.inner_opener]


def both(family, text, **options):
    whole = parse(family, text, **options)
    assert parse(family, list(text), **options) == whole
    return whole


@every_family
def test_calls_that_we_write_are_read_back(family):
    result = both(family.name, written_calls(family.calls, [FIND, ToolCall("clock", {})]))
    assert (result["calls"], result["content"]) == ([FOUND, ["clock", {}]], "")


@pytest.mark.parametrize("family", WITH_INNER_OPENER, ids=lambda family: family.name)
def test_a_whole_block_needs_no_opener_and_an_example_stays_text(family):
    block = written_calls(family.calls, [FIND]).removeprefix(family.calls.open[0])
    result = both(family.name, f"I will look.\n{block}")
    assert (result["content"], result["calls"]) == ("I will look.", [FOUND])
    assert "missing_opener" in result["repairs"]
    indented = "Like this:\n\n" + textwrap.indent(block, "    ")
    unknown = block.replace("find", "nope")
    for example in (f"```\n{block}\n```", f"Write `{block}` there.", indented, unknown):
        assert not both(family.name, example)["calls"]


@every_family
def test_a_call_may_follow_a_closing_quotation_mark(family):
    call = written_calls(family.calls, [FIND])
    separator = "\n" if family.calls.bare else ""
    assert both(family.name, f'I look for "TODO:"{separator}{call}')["calls"] == [FOUND]


def test_a_marker_that_we_write_is_never_a_mention():
    parser = parser_for("glm4")
    events = [*parser.feed("<think>Look at `"), *parser.write("</think>"), *parser.feed("Yes.")]
    result = result_of(events + parser.finish())
    assert (result["reasoning"], result["content"]) == ("Look at `", "Yes.")


BEGUN = "<function=edit>\n<parameter=text>\none two"


def test_a_slow_call_with_no_opener_is_streamed_and_ended_only_if_it_is_one():
    def events_after(rest):
        parser = parser_for("qwen3-coder")
        assert not parser.feed(BEGUN)
        early = parser.hurry()
        assert isinstance(early[0], CallStart)
        return [*early, *parser.feed(f"\n</parameter>\n</function>{rest}"), *parser.finish()]

    result = result_of(events_after(""))
    assert (result["calls"], result["content"]) == ([["edit", {"text": "one two"}]], "")
    assert CallEnd() not in events_after(" is how you would call it.")


@pytest.mark.parametrize(
    "begun",
    [
        f"<think>\n<tool_call>\n{BEGUN}",
        f"You write {BEGUN}",
        '{"name": "edit", "arguments": {"text": "one two',
    ],
)
def test_what_may_well_be_no_call_is_not_hurried(begun):
    parser = parser_for("qwen3.5")
    parser.feed(begun)
    assert not parser.hurry()


@every_family
def test_json_is_a_call_only_if_it_is_the_whole_reply(family):
    for call in (JSON_CALL, f"<function_call>\n{JSON_CALL}\n</function_call>", f"[{JSON_CALL}]"):
        assert both(family.name, call)["calls"] == [["clock", {}]]
    texts = [f"```json\n{JSON_CALL}\n```", '{"name": "Ada", "arguments": {}}', '{"name": "clock"}']
    if not family.calls.bare:
        texts += [f"{JSON_CALL} is an example.", f"Like this:\n{JSON_CALL}"]
    for text in texts:
        assert both(family.name, text)["content"] == text


@pytest.mark.parametrize("streamed", [False, True])
def test_equal_calls_are_all_sent(streamed):
    reply = written_calls(BY_NAME["qwen3-coder"].calls, [*[FIND] * 8, ToolCall("clock", {})])
    calls = both("qwen3-coder", reply, stream_arguments=streamed)["calls"]
    assert calls == [*[FOUND] * 8, ["clock", {}]]


@pytest.mark.parametrize("hurried_at", [None, 0, 1, 3])
def test_equal_forwarded_calls_are_all_sent_however_slowly_they_come(hurried_at):
    calls, events = ForwardedCalls(parallel=True), []
    for index in range(20):
        for delta in ({"name": "edit"}, {"arguments": '{"text": '}, {"arguments": '"a"}'}):
            events += calls.read(index, delta)
        events += calls.hurry() if index == hurried_at else []
    assert result_of(events + calls.finish(False))["calls"] == [["edit", {"text": "a"}]] * 20


@pytest.mark.parametrize(
    ("family", "reply", "reasoning", "content"),
    [
        (
            "qwen3",
            "<think>On `</think>` or '</think>'.</think>Yes.",
            "On `</think>` or '</think>'.",
            "Yes.",
        ),
        ("qwen3", '<think>Say "hi"</think>Yes.', 'Say "hi"', "Yes."),
        ("qwen3", '<think>Say "Hello, "</think>Yes.', 'Say "Hello, "', "Yes."),
        ("qwen3", "<think>It's 'main('</think>Yes.", "It's 'main('", "Yes."),
        ("qwen3", '<think>"A:" or "</think>".</think>Yes.', '"A:" or "</think>".', "Yes."),
        ("qwen3", "<think>A ` in `a.py`</think>Yes.", "A ` in `a.py`", "Yes."),
        ("qwen3", f"<think>{LONG_LINE}</think>Yes.", LONG_LINE, "Yes."),
        ("qwen3", "<think>\n<think>\nHm.</think>Yes.\n</think>", "Hm.", "Yes.\n</think>"),
        ("qwen3", "Yes.\n<think>\n\n</think>", "", "Yes.\n<think>\n\n</think>"),
        ("qwen3", "<think>The tag?</think>\n\n</think>", "The tag?", "</think>"),
        ("glm4", "<think>It ends on `</think>Yes.", "It ends on `", "Yes."),
        ("glm4", "<think>```\n<think></think>Yes.", "```\n<think>", "Yes."),
        (
            "qwen3",
            "Use <think></think> or </think> there.",
            "",
            "Use <think></think> or </think> there.",
        ),
        ("laguna", "Yes.</assistant>\n<user>More?", "", "Yes."),
        ("laguna", "End with `</assistant>`.", "", "End with `</assistant>`."),
        ("ling", "Yes.<|role_end|><role>HUMAN</role>", "", "Yes."),
        (
            "gpt-oss",
            "<|channel|>Analysis ?<|message|>Hm.<|channel|>x y<|message|>Yes.",
            "Hm.",
            "Yes.",
        ),
        ("gpt-oss", "<|start|>assistant<|message|>Yes.", "", "Yes."),
    ],
)
def test_markers_are_read_by_where_they_stand(family, reply, reasoning, content):
    result = both(family, reply)
    assert (result["reasoning"], result["content"].strip()) == (reasoning, content)


def loops(text, limit=Limit.THOUGHT):
    watch = LoopWatch()
    pieces = (text[at : at + 5] for at in range(0, len(text), 5))
    return any(watch.add(piece) and watch.sees_loop(limit) for piece in pieces)


def test_our_own_text_is_never_a_call_or_a_loop():
    dice = random.Random(0)
    for path in OWN_FILES:
        text = path.read_text()
        assert not loops(text), path
        for family in dice.sample(FAMILIES, 3):
            assert not parse(family.name, text)["calls"], (path, family.name)


def test_only_exact_and_long_repetition_is_a_loop():
    assert loops("Wait, that is wrong. " * 110) and loops("a" * 2200)
    assert loops("".join(map(str, range(1000))) * 5)
    assert not loops("".join(f"12:00:{n} WARN retrying\n" for n in range(2000)))
    assert not loops("a,b,c,d\n" * 8192 + "The end.", Limit.ANSWER)
    assert loops("a,b,c,d\n" * 8220, Limit.ANSWER)
    assert not loops(("0 " * 33 + "\n") * 60, Limit.THOUGHT)


def call_message(number, text):
    function = {"name": "weather", "arguments": f'{{"city": "Zcity{number}"}}'}
    call = {"id": f"call_{number}", "type": "function", "function": function}
    return [
        {"role": "assistant", "content": text and f"Ztext{number}", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": f"call_{number}", "content": f"Zresult{number}"},
    ]


@pytest.mark.parametrize("family", TEMPLATES)
def test_a_prompt_keeps_its_order_and_ends_in_an_open_turn(family):
    def prompt_of(messages):
        return prompt_for(family, messages, tools=TOOLS).text

    endings = tuple(prompt_of(m)[-12:] for m in (HELLO, [*HELLO, *call_message(0, None)]))
    for seed in range(12):
        dice, messages, said = random.Random(seed), [*HELLO], []
        for number in range(dice.randint(1, 4)):
            if (kind := dice.choice(["call", "text and call", "chat"])) == "chat":
                messages += [{"role": "assistant", "content": f"Ztext{number}"}, *HELLO]
            else:
                messages += call_message(number, kind != "call" or None)
            said += [f"Ztext{number}"] * (kind != "call") + [f"Zresult{number}"] * (kind != "chat")
        prompt = prompt_of(messages)
        if family == "gpt-oss":  # Text beside a call is a thought there, and is dropped later.
            said = [text for text in said if text in prompt or "result" in text]
        assert sorted(said, key=prompt.index) == said, seed
        assert prompt.endswith(endings) or prompt[-12:].endswith(endings[1][-8:]), seed


@pytest.mark.parametrize("family", TEMPLATES)
def test_a_result_cannot_close_itself(family):
    def prompt_with(result):
        call, answer = call_message(0, None)
        return prompt_for(family, [*HELLO, call, answer | {"content": result}], tools=TOOLS).text

    closer = prompt_with("Zresult").split("Zresult")[1].strip().partition(">")[0] + ">"
    if closer.startswith("</"):
        assert prompt_with(f"a{closer}b").count(closer) == prompt_with("ab").count(closer)


def test_tags_in_a_system_prompt_are_meant():
    system = {"role": "system", "content": "Reason inside <think> tags."}
    assert system["content"] in prompt_for("qwen3", [system, *HELLO], tools=TOOLS).text


def prompt_from(template, think):
    request = decode({"messages": HELLO, "chat_template_kwargs": {"enable_thinking": think}})
    return make_prompt(ModelText(template), request, Profile()).text


def test_a_boolean_switches_a_template_that_has_only_an_effort():
    setting = "[SET]{{ reasoning_effort | default('none') }}[/SET]"
    template = setting + lab.template(TEMPLATES["ministral"])
    assert prompt_from(template, True).startswith("[SET]high")
    assert prompt_from(template, False).endswith("[/INST]")


def test_a_sibling_that_never_thinks_gets_no_empty_thought():
    like_v3 = lab.template(TEMPLATES["deepseek-r1"]).replace("think>", "x>")
    like_instruct = "{# keep_past_thinking #}" + lab.template(TEMPLATES["lfm2.5"])
    assert not any("<think>" in prompt_from(each, False) for each in (like_v3, like_instruct))
