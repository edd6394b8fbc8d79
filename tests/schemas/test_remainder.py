"""A grammar that goes on from a text allows just what the whole grammar would."""

import random

import pytest

from gateway.schemas.remainder import remainder
from tests.schemas.grammar import Grammar, compiled

NODE = {"$ref": "#"}
SCHEMAS = [
    {},
    {"type": "string", "minLength": 2, "maxLength": 300},
    {"type": "array", "items": {"enum": ["a b", 'q"', "北"]}, "minItems": 2, "maxItems": 5},
    {"properties": {"n": {"type": "number", "maximum": 9}, "day": {"format": "date"}}},
    {"properties": {"name": {"type": "string"}, "next": NODE}, "required": ["name"]},
]


def rest_of(grammar, written):
    root, rules = remainder(grammar.text, written).split("\n", 1)
    return Grammar(rules, root.removeprefix("root ::= "))


@pytest.mark.parametrize("schema", SCHEMAS, ids=range(len(SCHEMAS)))
def test_any_text_can_be_cut_and_continued(schema):
    dice, whole = random.Random(0), compiled(schema)
    for text in filter(None, (whole.sample(dice, 200) for _ in range(8))):
        cut = dice.randint(0, len(text))
        rest = rest_of(whole, text[:cut])
        assert rest.accepts(text[cut:])
        assert (other := rest.sample(dice, 200)) is None or whole.accepts(text[:cut] + other)


def test_a_text_that_the_grammar_refuses_has_no_remainder():
    assert remainder(compiled({"type": "integer"}).text, "1a") is None


def operator(name, tag_first):
    members = [("op", {"const": name}), ("left", NODE)]
    properties = dict(members if tag_first else reversed(members))
    return {"properties": properties, "required": list(properties)}


@pytest.mark.parametrize("ordered", [False, True])
@pytest.mark.parametrize(
    ("branches", "opening"),
    [
        ([operator("+", False), operator("-", False)], '{"left":'),
        ([{"items": NODE, "maxItems": count} for count in (1, 2, 3)], "["),
    ],
)
def test_an_ambiguous_recursive_schema_is_read_in_few_ways(branches, opening, ordered):
    grammar = compiled({"anyOf": [*branches, {"type": "null"}]}, ordered=ordered)
    assert not grammar.accepts(opening * 30)
    assert grammar.most_stacks < 2000


def test_a_union_that_begins_with_its_tag_is_enforced_at_any_depth():
    grammar = compiled({"anyOf": [*(operator(name, True) for name in "+-*/"), {"type": "null"}]})
    for leaf, fits in (("null", True), ("1", False)):
        assert grammar.accepts('{"op":"*","left":' * 20 + leaf + "}" * 20) is fits
