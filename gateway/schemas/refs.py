"""References inside one schema document."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any, TypeAlias
from urllib.parse import unquote

Schema: TypeAlias = Any  # whatever the client sent: an object, a boolean, or junk

_MAPS = (
    "properties",
    "patternProperties",
    "$defs",
    "definitions",
    "dependentSchemas",
    "dependencies",
)
_HOLDERS = frozenset(
    {
        "items",
        "prefixItems",
        "additionalItems",
        "unevaluatedItems",
        "contains",
        "additionalProperties",
    }
    | {
        "unevaluatedProperties",
        "propertyNames",
        "allOf",
        "anyOf",
        "oneOf",
        "not",
        "if",
        "then",
        "else",
    }
)


def mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def subschemas(root: Schema) -> Iterator[dict[str, Any]]:
    """Every schema object in the document, leaving out data such as `enum` and `default`."""
    pending, seen = [root], set()
    while pending:
        node = pending.pop()
        if not isinstance(node, dict) or id(node) in seen:
            continue
        seen.add(id(node))
        yield node
        for key, value in node.items():
            if key in _MAPS:
                pending.extend(mapping(value).values())
            elif key in _HOLDERS:
                pending.extend(value if isinstance(value, list) else [value])


class _Same:
    """A schema as a cache key: equal only to the very same object, which it keeps alive."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema

    def __hash__(self) -> int:
        return id(self.schema)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.schema is self.schema


@lru_cache(maxsize=8)
def _names_in(root: _Same) -> dict[str, Schema]:
    """The first schema with each `$id`, and with each anchor, which is written `#name`."""
    names: dict[str, Schema] = {}
    for node in subschemas(root.schema):
        if isinstance(anchor := node.get("$anchor"), str):
            names.setdefault(f"#{anchor}", node)
        if isinstance(address := node.get("$id"), str):
            names.setdefault(address.removesuffix("#"), node)
    return names


def resolve(ref: Any, root: Schema) -> Schema | None:
    """What a `$ref` points at, or None if that is not in this document."""
    if not isinstance(ref, str):
        return None
    address, _, fragment = ref.partition("#")
    node, fragment = root, unquote(fragment)
    if address:
        node = _names_in(_Same(root)).get(address)
    if fragment and not fragment.startswith("/"):
        return _names_in(_Same(node)).get(f"#{fragment}")
    for step in fragment.split("/")[1:]:
        if isinstance(node, list):
            node = (
                node[int(step)]
                if step.isdecimal() and len(step) < 10 and int(step) < len(node)
                else None
            )
        else:
            node = mapping(node).get(step.replace("~1", "/").replace("~0", "~"))
    return node if isinstance(node, dict | bool) else None


def unresolved(ref: Any) -> str:
    """Why `resolve` found nothing, for the client."""
    local = str(ref).startswith("#")
    cause = "points at nothing" if local else "is remote, and remote references are never fetched"
    return f"The schema's $ref {str(ref)[:200]!r} {cause}."


def most_rules_for_one_value(root: Schema) -> int:
    """How many schemas a validator may apply to one value, with each reference followed anew."""
    counts: dict[int, int] = {}

    def count(node: Schema) -> int:
        if not isinstance(node, dict):
            return 0
        if id(node) not in counts:
            counts[id(node)] = 1
            parts = [
                resolve(node.get("$ref") or node.get("$dynamicRef"), root),
                *(node.get(key) for key in ("not", "if", "then", "else")),
                *(part for key in ("allOf", "anyOf", "oneOf") for part in listed(node.get(key))),
                *mapping(node.get("dependentSchemas")).values(),
            ]
            counts[id(node)] += sum(map(count, parts))
        return counts[id(node)]

    return max(map(count, subschemas(root)), default=0)
