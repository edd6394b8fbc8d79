"""Values that pydantic and zod accept are never steered away from, nor refused afterwards."""

import json
import random

import pytest

from gateway.schemas.patterns import FORMATS
from gateway.schemas.validate import violation
from tests.schemas.grammar import compiled
from tests.support.cases import load_cases

RANGES = [{"exclusiveMinimum": 0, "maximum": 1}, {"minimum": -1e-3, "exclusiveMaximum": 5e6}]


@pytest.mark.parametrize("case", load_cases("values"), ids=lambda case: case["id"])
def test_the_grammar_and_validation_allow(case):
    grammar = compiled(case["schema"])
    for value in case["valid"]:
        text = json.dumps(value, ensure_ascii=False)
        assert grammar.accepts(text) and not violation(case["schema"], text), text


@pytest.mark.parametrize(
    "schema",
    [{"type": "string", "format": name} for name in FORMATS]
    + [{"type": "number"} | bounds for bounds in RANGES],
    ids=str,
)
def test_what_the_grammar_allows_is_valid(schema):
    grammar, dice = compiled(schema), random.Random(0)
    for text in filter(None, (grammar.sample(dice) for _ in range(40))):
        assert not violation(schema, text), text


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("duration", "-PT1H"),
        ("duration", "PT1.5H"),
        ("ipv6", "::ffff:192.0.2.1"),
        ("uri", "magnet:?xt=urn:btih:0a"),
    ],
)
def test_rarer_values_are_not_steered_to_others(name, value):
    schema, text = {"type": "string", "format": name}, json.dumps(value)
    assert compiled(schema).accepts(text) and not violation(schema, text)
