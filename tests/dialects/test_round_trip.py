"""What a family's real template writes for a message, the parser reads back as that message."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.families.table import BY_NAME
from gateway.presets.model import Profile
from tests.support.cases import STRING, function
from tests.support.dialects import TEMPLATES, parse, prompt_for
from tests.support.servers import HELLO

NESTED = {"type": "object", "properties": {"on": {"type": "boolean"}, "note": STRING}}
TOOL = function(
    "save",
    ["text"],
    text=STRING,
    count={"type": "integer"},
    tags={"type": "array", "items": STRING},
    more=NESTED,
)
WORDS = st.from_regex(r"[a-z北]{1,6}( [a-z]{1,6}){0,3}\.", fullmatch=True)
PIECES = [
    "a",
    "007",
    " ",
    "    ",
    "\n",
    "\t",
    "<b>",
    "</think>",
    "北",
    "&",
    "true",
    "[1]",
    "{",
    '"',
    "'",
    "\\",
    "\\n",
]
# This template writes no calls into a history.
FAMILIES = sorted(TEMPLATES.keys() - {"granite3"})


def arguments(family):
    # LFM2's templates escape nothing, so their quotes and backslashes cannot be read back.
    text = st.lists(
        st.sampled_from(PIECES[:-4] if family.startswith("lfm") else PIECES), max_size=6
    ).map("".join)
    more = st.fixed_dictionaries({"on": st.booleans(), "note": text})
    optional = {"count": st.integers(-5, 10**20), "tags": st.lists(text, max_size=2), "more": more}
    return st.fixed_dictionaries({"text": text}, optional=optional)


@pytest.mark.parametrize("name", FAMILIES)
@settings(derandomize=True, deadline=None, database=None, max_examples=20)
@given(data=st.data())
def test_round_trip(name, data):
    family = BY_NAME[name]
    count = 1 if name in ("llama3", "gpt-oss") else 2
    values, reasoning = (
        data.draw(st.lists(arguments(name), min_size=1, max_size=count)),
        data.draw(WORDS),
    )
    calls = [
        {"id": f"abcdefgh{i}", "function": {"name": "save", "arguments": json.dumps(v)}}
        for i, v in enumerate(values)
    ]
    turn = {
        "role": "assistant",
        "content": "",
        "reasoning_content": f"Zr {reasoning}",
        "tool_calls": calls,
    }
    results = [
        {"role": "tool", "tool_call_id": call["id"], "content": "Zq result"} for call in calls
    ]
    prompt = prompt_for(
        name, [*HELLO, turn, *results], Profile(markers="raw"), tools=[TOOL], think=True
    ).text
    written = prompt[prompt.rindex("Go.") + 3 : prompt.index("Zq result")]

    starts = [*family.calls.open, '{"name"', *([family.thought.open] if "Zr" in written else [])]
    result = parse(
        name,
        list(written[re.search("|".join(map(re.escape, starts)), written).start() :]),
        tools=[TOOL],
    )
    assert result["calls"] == [["save", value] for value in values]
    assert result["reasoning"] == (f"Zr {reasoning}" if "Zr" in written else "")
