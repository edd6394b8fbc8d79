import pytest

from gateway.schemas.shape import items_of, members_of, types_of
from tests.schemas.cases import ABC, COLOUR, DIGIT, array

ROOT = {"$defs": {"colour": COLOUR, "loop": {"$ref": "#/$defs/loop"}, "list": array(DIGIT)}}


@pytest.mark.parametrize(
    ("schema", "types"),
    [
        ({"anyOf": [{"$ref": "#/$defs/colour"}, {"type": "null"}]}, {"string", "null"}),
        ({"allOf": [{"type": "number"}, {"type": ["integer", "string"]}]}, {"integer"}),
        ({"type": "string", "nullable": True}, {"string", "null"}),
        ({"const": True}, {"boolean"}),
        ({"anyOf": [DIGIT, {}]}, set()),
        ({"$ref": "#/$defs/loop"}, set()),
    ],
)
def test_types(schema, types):
    assert types_of(schema, ROOT) == types


def test_members():
    assert members_of({"allOf": [ABC, {"required": ["a"]}]}, ROOT) == (
        ABC["properties"],
        {"a"},
        None,
    )
    assert members_of({"type": "object"}, ROOT) == ({}, set(), {})
    assert members_of({"type": "object", "properties": {}}, ROOT) == ({}, set(), {})
    assert members_of({"additionalProperties": DIGIT}, ROOT) == ({}, set(), DIGIT)


def test_members_of_a_union():
    other = {"properties": {"a": COLOUR}, "required": ["a"]}
    properties, required, others = members_of(
        {"oneOf": [ABC | {"required": ["a", "b"]}, other]}, ROOT
    )
    assert (list(properties), required, others) == (["a", "b", "c"], {"a"}, None)
    assert types_of(properties["a"], ROOT) == {"integer", "string"}


def test_items():
    assert [items_of(array(DIGIT, prefixItems=[COLOUR]), ROOT, index) for index in (0, 1)] == [
        COLOUR,
        DIGIT,
    ]
    assert items_of({"anyOf": [{"$ref": "#/$defs/list"}, {"type": "null"}]}, ROOT, 5) == DIGIT
