"""Gives an argument the type that its schema asks for."""

import json
from typing import Any

import msgspec

from gateway.chat.surrogates import without_lone_surrogates
from gateway.dialects.rendered.parse.literals import LiteralReader, escape
from gateway.dialects.rendered.parse.scanner import Malformed, Scanner
from gateway.schemas.shape import members_of, types_of

TYPE_NAMES = {
    str: "string",
    bool: "boolean",
    int: "integer",
    float: "number",
    list: "array",
    dict: "object",
}


def member_schema(schema: Any, root: Any, key: str) -> Any:
    properties, _, others = members_of(schema, root)
    return properties.get(key, True if others is None else others)


def fits(value: object, types: frozenset[str]) -> bool:
    name = TYPE_NAMES.get(type(value), "null")
    whole = isinstance(value, float) and value.is_integer()
    return (
        not types
        or name in types
        or (name == "integer" and "number" in types)
        or (whole and "integer" in types)
    )


def as_literal(text: str) -> str | None:
    """The JSON for a text that is one literal and nothing else."""
    scan, parts = Scanner(), list[str]()
    scan.feed(text.strip())
    scan.end()
    try:
        next(LiteralReader(scan).value(parts.append), None)
        json.loads("".join(parts))
    except (Malformed, ValueError):
        return None
    return without_lone_surrogates("".join(parts)) if scan.exhausted else None


def unquoted_as_json(text: str, types: frozenset[str]) -> str:
    """The JSON for a value that a syntax writes without quotes."""
    literal = as_literal(text)
    if literal is not None:
        value = json.loads(literal)
        cannot_be_string = bool(types) and "string" not in types
        # Where a string is allowed, its quotes are part of it.
        fits_as_other_type = not isinstance(value, str) and fits(value, types)
        if cannot_be_string or fits_as_other_type:
            return literal
    return f'"{escape(text)}"'


def with_schema_types(arguments: str, schema: Any) -> str:
    """The arguments, with `"3"` made 3 or 7 made `"7"` where the schema says so.

    Every value keeps its digits. If nothing is wrong, the very same string comes back.
    """
    members = msgspec.json.decode(arguments, type=dict[str, msgspec.Raw])
    texts = {key: bytes(value).decode() for key, value in members.items()}
    properties, _, others = members_of(schema, schema)
    typed = {
        key: _with_type(text, types_of(properties.get(key, others), schema))
        for key, text in texts.items()
    }
    if typed == texts:
        return arguments
    return "{" + ", ".join(f'"{escape(key)}": {text}' for key, text in typed.items()) + "}"


def _with_type(text: str, types: frozenset[str]) -> str:
    value = json.loads(text)
    if fits(value, types):
        return text
    literal = as_literal(value) if isinstance(value, str) else None
    if literal and fits(json.loads(literal), types):
        return literal
    return f'"{escape(text)}"' if "string" in types and value is not None else text
