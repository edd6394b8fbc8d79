"""Granite is shown an answer's schema in its system prompt, or as a tool."""

import json
import random

import pytest

from gateway.chat.events import Text
from gateway.prompt.signature import CALL_START
from gateway.turn.arguments_only import ArgumentsOnly
from tests.support.cases import TOOLS, both_ways
from tests.support.dialects import TEMPLATES, prompt_for
from tests.support.servers import GatewayServer, scripted, write_ini

PRICE = {"type": "object", "properties": {"price": {"type": "string", "description": "In cents."}}}
SIGNATURE = PRICE | {"description": "An offer."}
HISTORY = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Zlast"}]


def head_and_tail(schema, history=HISTORY, **fields):
    return prompt_for("granite", history, json_schema=schema, **fields).text.split("Zlast")


def test_a_signature_is_a_tool_whose_call_has_begun():
    head, tail = head_and_tail(SIGNATURE)
    assert '"description": "An offer."' in head.split("<tools>")[-1] and tail.endswith(CALL_START)


@pytest.mark.parametrize(
    ("schema", "fields"),
    [
        (PRICE, {}),
        (SIGNATURE | {"required": ["price"]}, {}),
        (SIGNATURE, {"logprobs": True}),
        (SIGNATURE, {"history": [*HISTORY, {"role": "assistant", "content": '{"price'}]}),
    ],
)
def test_any_other_schema_is_in_the_system_prompt(schema, fields):
    head, tail = head_and_tail(schema, **fields)
    shown = head.partition("Be brief.")[2].partition("<schema>")[2].partition("</schema>")[0]
    assert json.loads(shown) == schema and "<tool" not in head + tail


def test_beside_tools_it_leaves_the_head_alone():
    head, tail = head_and_tail(SIGNATURE, tools=TOOLS)
    assert head == head_and_tail(None, tools=TOOLS)[0] and "In cents." in tail


def test_exactly_the_object_is_kept():
    rng = random.Random(0)
    for _ in range(300):
        texts = ("".join(rng.choices('{}"\\ a', k=rng.randrange(6))) for _ in range(3))
        answer = json.dumps({next(texts): [{next(texts): next(texts)}]})
        said, only, kept = f" {answer}}}\n", ArgumentsOnly(), []
        cut = rng.randrange(len(said))
        for piece in (said[:cut], said[cut:]):
            kept += only.filter([Text(piece)])
        assert "".join(event.text for event in kept) == answer


def test_the_client_gets_only_the_answer(tmp_path):
    model = scripted(tmp_path, "m", ' {"price": "9}"}}\n', TEMPLATES["granite"])
    with GatewayServer(write_ini(tmp_path, {"m": {"model": model}})) as gateway:
        result = both_ways(gateway, "m", json_schema=SIGNATURE)
    assert (result["content"], result["calls"], result["finish"]) == ('{"price": "9}"}', [], "stop")
