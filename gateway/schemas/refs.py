"""References inside one schema document."""

from collections.abc import Iterator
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


def resolve(ref: Any, root: Schema) -> Schema | None:
    """What a `$ref` points at, or None if that is not in this document."""
    if not isinstance(ref, str):
        return None
    address, _, fragment = ref.partition("#")
    node, fragment = root, unquote(fragment)
    if address:
        node = next(
            (found for found in subschemas(root) if found.get("$id") in (address, address + "#")),
            None,
        )
    if fragment and not fragment.startswith("/"):
        named = (
            s
            for s in subschemas(node)
            if s.get("$anchor") == fragment or s.get("$id") == f"#{fragment}"
        )
        return next(named, None)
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
