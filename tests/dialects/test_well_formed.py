"""A well-formed reply passes the grammar and is read back byte for byte, whatever it quotes."""

import random
import re

import pytest

from gateway.chat.messages import ToolCall
from gateway.families.syntax import GEMMA_QUOTE, Elements, Literals, Tags, first_text
from gateway.families.table import FAMILIES
from gateway.prompt.grammar.turn import lazy_grammar
from gateway.prompt.template.call_writer import written_calls
from gateway.schemas.remainder import Matcher
from tests.support.cases import STRING, function
from tests.support.dialects import parse

WRITE = function("write", ["text", "path"], text=STRING, path=STRING, note=STRING)
SCHEMAS = {"write": WRITE["function"]["parameters"]}
KEYS = ("text", "path", "note")
EXAMPLE = ToolCall("look", {"path": "a.txt", "depth": "2"})
every_family = pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.name)


def markers_of(family):
    """Each tag of a call to the offered tool, and all that marks a thought or an answer."""
    call = written_calls(family.calls, [ToolCall("write", dict.fromkeys(KEYS, "\0"))])
    tags = re.findall(r"[<\[][^<>\[\]\0]*[>\]]", call)
    thought = (*family.thought.openers, family.thought.close) if family.thought else ()
    return [*tags, *family.calls.open, *thought, *family.answer_open, *family.noise, *family.ends]


def can_be_told_apart(family, value):
    """Formats with no escapes cannot hold the very text that ends a value."""
    match form := family.calls.arguments:
        case Tags():
            followers = (first_text(form.open), first_text(family.calls.tail)[:2])
            ending = rf"{re.escape(form.close)}\s*({'|'.join(map(re.escape, followers))})"
            return not re.search(ending, value + form.padding + form.close)
        case Elements():
            return form.prefix not in value
        case Literals("gemma"):
            return GEMMA_QUOTE not in value
        case _:
            return True


def random_value(family, dice):
    pieces = [*markers_of(family), "\n", "\n", "\n", " ", "a", "2", "```", "`", '"', "'", "\\"]
    while True:
        value = "".join(dice.choices(pieces, k=dice.randint(0, 6)))
        if can_be_told_apart(family, value):
            return value


def reply_of(family, thought, answer, calls=()):
    text = family.thought.open + thought + family.thought.ending if thought else family.lead
    if answer and family.answer_open and not text.endswith(family.answer_open):
        text += family.answer_open[0]
    return text + answer + (written_calls(family.calls, list(calls)) if calls else "")


def read(family, reply):
    whole = parse(family.name, reply, tools=[WRITE])
    assert parse(family.name, list(reply), tools=[WRITE]) == whole
    return whole


def allowed_by(family):
    matcher = Matcher(lazy_grammar(family, SCHEMAS, may_think=True).text("start"))
    return lambda reply: () in matcher.after(reply)


@every_family
def test_values_may_hold_any_markers(family):
    is_allowed = allowed_by(family)
    for seed in range(25):
        dice = random.Random(seed)
        values = [
            {key: random_value(family, dice) for key in KEYS[: dice.randint(2, 3)]}
            for _ in range(1 if family.lead else dice.randint(1, 2))
        ]
        reply = written_calls(family.calls, [ToolCall("write", each) for each in values])
        result = read(family, reply)
        assert result["calls"] == [["write", each] for each in values], reply
        assert (result["content"], result["repairs"]) == ("", []), reply
        assert is_allowed(reply), reply


@every_family
def test_a_value_may_quote_whole_calls(family):
    example = written_calls(family.calls, [EXAMPLE, EXAMPLE])
    if isinstance(family.calls.arguments, Elements) or GEMMA_QUOTE in example:
        example = example.replace(GEMMA_QUOTE, "'").replace("]<]minimax[>[", "")
    value = {"text": f"For example:\n{example}\nand so on.", "path": "calls.md"}
    reply = written_calls(family.calls, [ToolCall("write", value)])
    result = read(family, reply)
    assert (result["calls"], result["content"]) == ([["write", value]], "")
    assert allowed_by(family)(reply)


@every_family
def test_an_answer_may_hold_closers_and_thought_tags_on_lines_of_their_own(family):
    lines = [*family.calls.closers, *family.noise]
    if (thought := family.thought) and not thought.reopens:
        lines += [thought.open, thought.close, thought.open + thought.close]
    for line in lines:
        answer = f"It goes like this:\n{line}\nThat is all."
        assert read(family, reply_of(family, "", answer))["content"] == answer


@pytest.mark.parametrize(
    "family",
    [family for family in FAMILIES if family.thought and not family.calls.ends_thought],
    ids=lambda family: family.name,
)
def test_a_thought_may_quote_an_opener_or_draft_any_call(family):
    call = ToolCall("write", {"text": "a", "path": "b"})
    for quoted in (family.calls.open[0], written_calls(family.calls, [EXAMPLE])):
        thought = f"Calls begin so:\n{quoted}\n\n(That is the form.)"
        reply = reply_of(family, thought, "", [call])
        result = read(family, reply)
        assert (result["reasoning"], result["calls"]) == (thought, [["write", call.arguments]])
        assert allowed_by(family)(reply)


@every_family
@pytest.mark.parametrize("text", ["Fences begin with ```", "```sh\nls\n``` lists it.", "~~~~"])
def test_a_code_block_that_never_closes_hides_no_call(family, text):
    value = {"text": "```sh\nls\n```\n~~~~", "path": "a.md"}
    call = written_calls(family.calls, [ToolCall("write", value)])
    result = read(family, f"{text}\n{call}")
    assert (result["content"], result["calls"]) == (text, [["write", value]])


@pytest.mark.parametrize(
    "family",
    [family for family in FAMILIES if family.thought and family.calls.inner_opener],
    ids=lambda family: family.name,
)
def test_a_call_with_no_opener_stays_in_a_thought_that_never_closes(family):
    call = written_calls(family.calls, [ToolCall("write", {"text": "a", "path": "b"})])
    thought = f"Perhaps:\n{call.removeprefix(family.calls.open[0])}"
    result = read(family, family.thought.open + thought)
    assert (result["reasoning"], result["calls"]) == (thought, [])


def test_an_example_of_a_tool_that_is_not_offered_stays_in_its_sentence():
    text = 'It writes <tool_call>{"name": "f", "arguments": {}}</tool_call> and stops.'
    assert parse("hermes", text)["content"] == text


def test_a_number_keeps_its_digits_when_it_is_given_another_type():
    reply = '<tool_call>{"name": "find", "arguments": {"code": 1.10, "limit": "3"}}</tool_call>'
    assert parse("hermes", reply)["calls"] == [["find", {"code": "1.10", "limit": 3}]]
