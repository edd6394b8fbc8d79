"""Schemas that the grammar holds in full, each with a value that it must let through."""

import json
from pathlib import Path

DIGIT = {"type": "integer", "minimum": 0, "maximum": 9}
COLOUR = {"enum": ["red", "green", "blue"]}
ABC = {"type": "object", "properties": {"a": DIGIT, "b": DIGIT, "c": DIGIT}}


def string(**keywords):
    return {"type": "string"} | keywords


def array(items, **keywords):
    return {"type": "array", "items": items} | keywords


FORMATS = {
    "date": "2024-02-29",
    "time": "23:59:01.5+02:00",
    "date-time": "2031-12-31T00:00:00Z",
    "duration": "P1DT2H30M",
    "uuid": "123e4567-e89b-12d3-a456-426614174000",
    "email": "first.last+tag@mail.example.org",
    "hostname": "a-1.example.org",
    "ipv4": "192.0.2.255",
    "ipv6": "2001:db8::1",
    "uri": "https://example.org:8080/a%20b/c?d=1&e=2#f",
    "uri-reference": "../a/b?c",
    "json-pointer": "/a~1b/0",
}
EXAMPLES = {f"format-{name}": (string(format=name), value) for name, value in FORMATS.items()} | {
    "anything": (True, {"a": [1, -2.5e-07, None, 'é😀\n"\\\x01', {}], "": True}),
    "free-object": ({"type": "object"}, {"x": {"y": []}}),
    "escaped-pointer": ({"$ref": "#/definitions/a~1b%20c", "definitions": {"a/b c": DIGIT}}, 7),
    "anchor": ({"$ref": "#d", "$defs": {"x": DIGIT | {"$anchor": "d"}}}, 7),
    "mutual-recursion": (
        {
            "$ref": "#/$defs/A",
            "$defs": {
                "A": {
                    "type": "object",
                    "properties": {"b": {"$ref": "#/$defs/B"}},
                    "required": ["b"],
                },
                "B": {
                    "anyOf": [
                        {"type": "null"},
                        array({"$ref": "#/$defs/A"}, maxItems=1),
                        {"$ref": "#/$defs/A"},
                    ]
                },
            },
        },
        {"b": [{"b": {"b": None}}]},
    ),
    "all-of-scalars": (
        {"allOf": [{"type": "number", "minimum": 3}, {"type": "integer", "exclusiveMaximum": 6}]},
        5,
    ),
    "all-of-objects": (
        {"allOf": [ABC, {"properties": {"a": {"minimum": 8}}, "required": ["a"]}]},
        {"a": 8, "c": 1},
    ),
    "any-of-siblings": (
        ABC | {"anyOf": [{"required": ["a"]}, {"required": ["c"]}]},
        {"b": 1, "c": 2},
    ),
    "one-of-keys": (ABC | {"oneOf": [{"required": ["a"]}, {"required": ["c"]}]}, {"b": 1, "c": 2}),
    "dependent": (ABC | {"dependentRequired": {"a": ["c"]}}, {"a": 1, "c": 2}),
    "if-then": (
        {
            "properties": {"k": COLOUR, "n": DIGIT},
            "if": {"properties": {"k": {"const": "red"}}},
            "then": {"required": ["n"]},
            "else": {"properties": {"n": {"maximum": 2}}},
        },
        {"k": "blue", "n": 2},
    ),
    "filtered-enum": (
        string(enum=["ab", "b", 1, "abc", "ac"], pattern="^a", maxLength=2)
        | {"not": {"const": "ac"}},
        "ab",
    ),
    "nested-const": (
        {"const": {"a": [1, True, None], 'q"': "é\n"}},
        {"a": [1, True, None], 'q"': "é\n"},
    ),
    "not-these-strings": (string(pattern="^[ab]{1,2}$") | {"not": {"enum": ["a", "bb"]}}, "ab"),
    "closed-tuple": ({"type": "array", "prefixItems": [DIGIT, COLOUR], "items": False}, [1]),
    "tuple-with-rest": (
        array(COLOUR, prefixItems=[DIGIT], minItems=3, maxItems=4),
        [1, "red", "red"],
    ),
    "contains": (array(DIGIT, contains={"const": 7}), [7, 1]),
    "unique": (array(COLOUR, uniqueItems=True, minItems=2), ["blue", "red", "green"]),
    "property-names": (
        {"propertyNames": {"pattern": "^[a-c]+$"}, "additionalProperties": DIGIT},
        {"cab": 1},
    ),
    "pattern-properties": (
        {"patternProperties": {"^n_": DIGIT}, "additionalProperties": COLOUR},
        {"n_": 1, "n": "red"},
    ),
    "listed-and-other": (
        {"properties": {"a": DIGIT}, "additionalProperties": COLOUR},
        {"a": 1, "ab": "red"},
    ),
    "property-counts": (ABC | {"minProperties": 2, "maxProperties": 2}, {"a": 1, "c": 2}),
    "small-map": (
        {"additionalProperties": DIGIT, "minProperties": 1, "maxProperties": 2},
        {"x": 1, "y": 2},
    ),
    "million-characters": (string(minLength=2, maxLength=1_000_000), "é😀"),
    "many-characters": (string(minLength=260, maxLength=262), "x" * 261),
    "million-items": (array(DIGIT, maxItems=1_000_000), [1, 2]),
    "open-range": ({"type": "number", "exclusiveMinimum": -0.25, "exclusiveMaximum": 12.5}, 0.001),
    "positive": ({"type": "number", "exclusiveMinimum": 0}, 1234.5),
    "safe-integer": ({"type": "integer", "minimum": -(2**53) + 1, "maximum": 2**53 - 1}, -12),
    "multiple": ({"type": "integer", "multipleOf": 7, "minimum": -50}, 343),
    "thousands": ({"type": "integer", "multipleOf": 1000}, 25000),
    "quarters": ({"type": "number", "multipleOf": 0.25, "minimum": 0, "maximum": 100}, 7.75),
    "escapes-in-pattern": (string(pattern='^"\\\\\\t[\\x01-\\x03]\\s\\w+?$'), '"\\\t\x02\nab'),
    "pattern-and-length": (string(pattern="^[a-z]+(-[a-z]+)*$", minLength=4, maxLength=6), "ab-cd"),
    "ambiguous-pattern": (string(pattern="^(a*|a?b?)*c$"), "aabac"),
    "long-run": (string(pattern="^[^<>]{1,5000}$"), "é\n"),
    "password": (string(pattern="^(?=.*\\d)(?=.*[A-Z])\\w{4,8}$"), "abC1"),
    "half-anchored": (string(pattern="^a|z$"), "xyz"),
}

_LINES = (Path(__file__).parents[1] / "cases" / "schemas.jsonl").read_text().splitlines()
SCHEMAS = {case["id"]: case["schema"] for case in map(json.loads, _LINES)}
SCHEMAS |= {name: schema for name, (schema, _) in EXAMPLES.items()}
