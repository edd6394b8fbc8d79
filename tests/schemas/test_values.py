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
        ("uri", "postgres://u:p@ss@db/x"),
        ("hostname", "example.com."),
        ("regex", "(?P<year>[0-9]+)"),
    ],
)
def test_rarer_values_are_not_steered_to_others(name, value):
    schema, text = {"type": "string", "format": name}, json.dumps(value)
    assert compiled(schema).accepts(text) and not violation(schema, text)


@pytest.mark.parametrize("sign", [1, -1])
def test_an_exponent_next_to_a_bound(sign):
    low, high = sorted((sign * 1e-6, sign * 5.5e-3))
    grammar = compiled({"type": "number", "exclusiveMinimum": low, "exclusiveMaximum": high})
    texts = ["1e-06", "1.5e-06", "2e-06", "3e-04", "5e-03", "5.49e-03", "5.5e-03", "6e-03"]
    allowed = [text for text in texts if grammar.accepts("-" + text if sign < 0 else text)]
    assert allowed == texts[1:-2]
