"""Each kind of reply in every family, built from the calls that its real template writes."""

import json
import re
from functools import cache

import pytest

from gateway.families.table import BY_NAME
from gateway.presets.model import Profile
from tests.schemas.grammar import Grammar
from tests.support.cases import TOOLS
from tests.support.dialects import TEMPLATES, parse, parser_for, prompt_for, result_of
from tests.support.servers import HELLO

FIND = ["find", {"code": "007", "limit": 3, "tags": ["a"]}]
EDIT = ["edit", {"text": "    if a < b:\n        go(</think>)\n"}]
CLOCK = ["clock", {}]
THINKERS = [name for name in TEMPLATES if name not in ("mistral-nemo", "llama3")]
# What the models write, spelled out here so that a wrong row in the table of families fails.
THOUGHT = dict.fromkeys(THINKERS, ("<think>", "</think>")) | {
    "gpt-oss": ("<|channel|>analysis<|message|>", "<|end|>"),
    "seed-oss": ("<seed:think>", "</seed:think>"),
    "cohere2-moe": ("<|START_THINKING|>", "<|END_THINKING|>"),
    "command-r7b": ("<|START_THINKING|>", "<|END_THINKING|>"),
    "hy3": ("<think:opensource>", "</think:opensource>"),
    "minimax-m3": ("<mm:think>", "</mm:think>"),
    "kimi-k3": ("<|open|>think<|sep|>", "<|close|>think<|sep|>"),
    "gemma4": ("<|channel>thought", "<channel|>"),
    "mistral-small": ("[THINK]", "[/THINK]"),
    "ministral": ("[THINK]", "[/THINK]"),
    "mistral": ("[THINK]", "[/THINK]"),
}
ANSWER = dict.fromkeys(TEMPLATES, ("", "")) | {
    "gpt-oss": ("<|channel|>final<|message|>", ""),
    "cohere2-moe": ("<|START_TEXT|>", "<|END_TEXT|>"),
    "command-r7b": ("<|START_RESPONSE|>", "<|END_RESPONSE|>"),
    "kimi-k3": ("<|open|>response<|sep|>", "<|close|>response<|sep|>"),
    "granite3": ("<response>", "</response>"),
}
NEXT_MESSAGE = dict.fromkeys(TEMPLATES, "") | {"gpt-oss": "<|start|>assistant"}
A_CALL_ENDS_THE_THOUGHT = ("gpt-oss", "cohere2-moe", "command-r7b", "kimi-k3")
CONTROL = re.compile(r"(<\|?[^<>]*[|｜]>|<\|\w+>|\[/?[A-Z_]+\]|</?(?:think|tool_call)>|｜DSML｜)")
NEVER_THINK = ("kimi-k2", "mistral-small", "mistral", "qwen3-coder", "granite", "hermes")
SCHEMA = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}


@cache
def block(name, call):
    """What the template writes for one call, and no more."""
    family, (tool, arguments) = BY_NAME[name], json.loads(call)
    if name == "gpt-oss":
        head = f"<|channel|>commentary to=functions.{tool} <|constrain|>json<|message|>"
        return head + json.dumps(arguments)
    calls = [{"id": "abcdefgh0", "function": {"name": tool, "arguments": arguments}}]
    turns = [{"role": "assistant", "tool_calls": calls}, {"role": "tool", "content": "Zq"}]
    prompt = prompt_for(name, [*HELLO, *turns], Profile(markers="raw"), tools=TOOLS).text
    text = prompt[prompt.rindex("Go.") : prompt.index("Zq")]
    text = text[text.index('{"name"' if family.calls.bare else family.calls.open[0]) :]
    closer = (family.calls.close or family.calls.tail or "}").split("\n")[-1]
    text = (
        text[: text.rindex(closer) + len(closer)]
        if name != "mistral-nemo"
        else text[: text.index("]<|") + 1]
    )
    # Kimi's template writes the client's id where the model names the tool.
    return text.replace("abcdefgh0", f"functions.{tool}:0") if name.startswith("kimi-k2") else text


def written(name, *calls):
    gap = "<|call|><|start|>assistant" if name == "gpt-oss" else "\n"
    return gap.join(block(name, json.dumps(call)) for call in calls)


def answer(name, text):
    """`text` as an answer, which markup or a call may follow."""
    opener, closer = ANSWER[name]
    return opener + text + ("<|end|><|start|>assistant" if name == "gpt-oss" else closer)


def begins_in_a_thought(name, prompt):
    return name in THOUGHT and prompt.text.rstrip().endswith(THOUGHT[name][0])


def thought(name, prompt, text, ended=True):
    if name not in THOUGHT:
        return ""
    opener, closer = THOUGHT[name]
    opening = "" if begins_in_a_thought(name, prompt) else opener
    ending = closer + NEXT_MESSAGE[name] if ended else ""
    return opening + text + ending


def read(name, prompt, reply, **options):
    whole = parse(name, reply, prompt.opening.lead, **options)
    assert parse(name, list(reply), prompt.opening.lead, **options) == whole
    return whole["reasoning"], whole["content"].strip(), whole["calls"]


def matcher(name, prompt):
    place = "thought" if begins_in_a_thought(name, prompt) else "start"
    return Grammar(prompt.grammar.rules, prompt.grammar.roots[place])


@pytest.mark.parametrize("name", TEMPLATES)
def test_calls_and_text(name):
    prompt = prompt_for(name, tools=TOOLS, think=True)
    start = thought(name, prompt, "Hm.")
    why, find = "Hm." * bool(start), written(name, FIND)
    fenced = f"Like this:\n```\n{find}\n```"
    grammar = matcher(name, prompt)
    for reply, text, calls in [
        (written(name, FIND, CLOCK), "", [FIND, CLOCK]),
        (written(name, EDIT), "", [EDIT]),
        (answer(name, "One moment.\n\n") + find, "One moment.", [FIND]),
        (f"{find}\n{answer(name, 'Asked.')}", "Asked.", [FIND]),
        (answer(name, fenced), fenced, []),
        (answer(name, "It starts with <tool_"), "It starts with <tool_", []),
    ]:
        assert read(name, prompt, start + reply) == (why, text, calls)
        assert grammar.accepts(start + reply), reply
    assert read(name, prompt, start + written(name, FIND, CLOCK), parallel=False) == (
        why,
        "",
        [FIND],
    )
    assert read(name, prompt, start + find[: find.index("007") + 2], cut=True) == (why, "", [])


@pytest.mark.parametrize("name", TEMPLATES)
def test_markers_that_are_control_tokens(name):
    prompt = prompt_for(name, tools=TOOLS, think=True)
    start = thought(name, prompt, "Hm.")
    chunks = CONTROL.split(start + answer(name, "One moment.\n") + written(name, FIND))
    parser = parser_for(name, prompt.opening.lead, control_tokens=chunks[1::2])
    events = [
        event
        for index, chunk in enumerate(chunks)
        for event in parser.feed(chunk, control=index % 2 == 1)
    ]
    result = result_of(events + parser.finish())
    assert result == {
        "reasoning": "Hm." * bool(start),
        "content": "One moment.",
        "calls": [FIND],
        "repairs": [],
    }


@pytest.mark.parametrize("name", THINKERS)
def test_calls_in_a_thought(name):
    prompt = prompt_for(name, tools=TOOLS, think=True)
    unended = (
        thought(name, prompt, "Hm.", ended=False) + NEXT_MESSAGE[name] + written(name, FIND, CLOCK)
    )
    assert read(name, prompt, unended) == ("Hm.", "", [FIND, CLOCK])
    if name not in A_CALL_ENDS_THE_THOUGHT:
        edit = written(name, ["edit", {"text": "Zx"}])
        for draft in (written(name, FIND), f"{written(name, FIND)}\n{edit[: edit.index('Zx')]}"):
            reply = thought(name, prompt, f"Maybe {draft} but no.") + answer(name, "No need.")
            assert read(name, prompt, reply) == (f"Maybe {draft} but no.", "No need.", [])


@pytest.mark.parametrize("think", [True, False])
@pytest.mark.parametrize("name", TEMPLATES)
def test_a_required_call(name, think):
    prompt = prompt_for(name, tools=TOOLS, tool_choice="required", think=think)
    grammar = matcher(name, prompt)
    start = thought(name, prompt, "Hm.") if think and name not in NEVER_THINK else ""
    for call in (FIND, EDIT, CLOCK):
        assert grammar.accepts(start + written(name, call)), call
    assert not grammar.accepts(start + answer(name, "No."))


@pytest.mark.parametrize("think", [True, False])
@pytest.mark.parametrize("name", TEMPLATES)
def test_markers_in_a_json_answer_are_text(name, think):
    wanted = {"type": "json_schema", "json_schema": {"schema": SCHEMA}}
    prompt, family = (
        prompt_for(name, tools=TOOLS, response_format=wanted, think=think),
        BY_NAME[name],
    )
    text = json.dumps(
        {"text": f'\\" {family.markup} {written(name, CLOCK)} ```'}, ensure_ascii=False
    )
    start = thought(name, prompt, "Hm.") if think and name not in NEVER_THINK else ""
    opener, closer = ANSWER[name]
    reply = start + opener + text + closer
    assert read(name, prompt, reply, json=True) == ("Hm." * bool(start), text, [])
    assert matcher(name, prompt).accepts(reply)


@pytest.mark.parametrize("think", [True, False, None])
@pytest.mark.parametrize("name", TEMPLATES)
def test_a_prefill_is_continued_as_the_answer(name, think):
    for before in (HELLO, []):
        prompt = prompt_for(
            name, [*before, {"role": "assistant", "content": "It is"}], tools=TOOLS, think=think
        )
        assert prompt.text.endswith("It is")
        assert parse(name, "\nmild.", prompt.opening.lead)["content"] == "\nmild."
        if name in THOUGHT:
            assert not re.search(f"{re.escape(THOUGHT[name][0])}\\s*It is$", prompt.text)


def test_an_answer_may_hold_the_tags_that_frame_it():
    reply = "<think>Hm.</think><response>Send <response>ok</response> back.</response>"
    assert parse("granite3", list(reply))["content"] == "Send <response>ok</response> back."


def test_json_on_a_later_line_is_a_bare_call_only_if_it_names_a_tool():
    reply = 'See:\n{"name": "Oslo"}\n{"type": [1]}'
    assert parse("llama3", list(reply))["content"] == reply


def test_a_space_after_an_opener_does_not_free_a_call_from_the_grammar():
    grammar = matcher("mistral-nemo", prompt_for("mistral-nemo", tools=TOOLS))
    assert grammar.accepts('[TOOL_CALLS] [{"name": "clock", "arguments": {}}]')
    assert not grammar.accepts('[TOOL_CALLS] [{"name": "launch", "arguments": {}}]')
    assert grammar.accepts("The [TOOL_CALLS] token, or **[TOOL_CALLS]**.")


def test_half_a_surrogate_pair_in_a_call_is_replaced():
    reply = (
        r'<tool_call>{"name": "find", '
        r'"arguments": {"\ud83d": 1, "code": "\ud83d", "limit": "3"}}</tool_call>'
    )
    assert parse("hermes", reply)["calls"] == [
        ["find", {"\ufffd": 1, "code": "\ufffd", "limit": 3}]
    ]
