"""Quick questions about a schema, for reading tool arguments. No schema makes them raise."""

from collections.abc import Callable
from typing import Any, TypeVar

from gateway.schemas.refs import Schema, listed, mapping, resolve

__all__ = [
    "TYPES",
    "Schema",
    "declared_types",
    "item_at",
    "items_of",
    "members_of",
    "type_of",
    "types_of",
]

T = TypeVar("T")
Members = tuple[dict[str, Schema], frozenset[str], Schema | None]

TYPES = ("object", "array", "string", "number", "integer", "boolean", "null")
_DEPTH = 48
_NAMES = {
    dict: "object",
    list: "array",
    str: "string",
    float: "number",
    int: "integer",
    bool: "boolean",
}
# Tools generated from Python signatures often use Python's names.
ALIASES = (
    {kind.__name__: name for kind, name in _NAMES.items()}
    | {"tuple": "array"}
    | {name: name for name in TYPES}
)


def type_of(value: Any) -> str:
    return _NAMES.get(type(value), "null")


def declared_types(schema: dict[str, Any]) -> frozenset[str]:
    """What `type` and OpenAPI's `nullable` say. Empty means anything."""
    given = schema.get("type")
    names = (
        name.lower()
        for name in (given if isinstance(given, list) else [given])
        if isinstance(name, str)
    )
    found = frozenset(ALIASES[name] for name in names if name in ALIASES)
    return found | {"null"} if found and schema.get("nullable") is True else found


def item_at(schema: dict[str, Any], index: int) -> Schema:
    """This one schema object's rule for an array's item, in either spelling of tuples."""
    head, rest = schema.get("prefixItems"), schema.get("items", True)
    if isinstance(rest, list):
        head, rest = rest, schema.get("additionalItems", True)
    return head[index] if isinstance(head, list) and index < len(head) else rest


def _fold(
    schema: Schema,
    root: Schema,
    own: Callable[[dict[str, Any]], T | None],
    both: Callable[[list[T]], T],
    either: Callable[[list[T | None]], T | None],
) -> T | None:
    """Combines `own` over references and combinators. None stands for "says nothing"."""
    seen: dict[int, T | None] = {}

    def visit(node: Schema, depth: int) -> T | None:
        if not isinstance(node, dict) or depth > _DEPTH:
            return None
        if id(node) not in seen:
            seen[id(node)] = None
            parts = [resolve(node.get("$ref"), root), *listed(node.get("allOf"))]
            found = [own(node), *(visit(part, depth + 1) for part in parts)]
            for key in ("anyOf", "oneOf"):
                if branches := listed(node.get(key)):
                    found.append(either([visit(branch, depth + 1) for branch in branches]))
            known = [answer for answer in found if answer is not None]
            if len(known) > 1:
                seen[id(node)] = both(known)
            elif known:
                seen[id(node)] = known[0]
        return seen[id(node)]

    return visit(schema, 0)


def types_of(schema: Schema, root: Schema) -> frozenset[str]:
    """The JSON types that the schema allows. Empty means unknown, or anything."""

    def own(node: dict[str, Any]) -> frozenset[str] | None:
        values = [node["const"]] if "const" in node else listed(node.get("enum"))
        stated = [declared_types(node), frozenset(map(type_of, values))]
        return both([names for names in stated if names]) or None

    def both(sets: list[frozenset[str]]) -> frozenset[str]:
        def allows(names: frozenset[str], name: str) -> bool:
            return name in names or (name == "integer" and "number" in names)

        named = frozenset[str]().union(*sets)
        return frozenset(name for name in named if all(allows(other, name) for other in sets))

    def either(sets: list[frozenset[str] | None]) -> frozenset[str] | None:
        return None if None in sets else frozenset(name for names in sets for name in names or ())

    found = _fold(schema, root, own, both, either) or frozenset()
    return found | {"null"} if found and schema.get("nullable") is True else found


def _joined(keyword: str, schemas: list[Schema]) -> Schema:
    return schemas[0] if len(schemas) == 1 else {keyword: schemas}


def members_of(schema: Schema, root: Schema) -> Members:
    """An object's properties, its required names, and the schema for other keys, if allowed."""

    # While folding, the third place is None where the schema is silent and False where it forbids.
    def own(node: dict[str, Any]) -> Members | None:
        if not any(
            key in node
            for key in ("properties", "required", "additionalProperties", "patternProperties")
        ):
            return ({}, frozenset(), None) if node.get("type") == "object" else None
        others = node.get("additionalProperties")
        if patterned := list(mapping(node.get("patternProperties")).values()):
            others = _joined(
                "anyOf", patterned if others in (None, False) else [*patterned, others]
            )
        required = frozenset(name for name in listed(node.get("required")) if isinstance(name, str))
        return mapping(node.get("properties")), required, others

    def merged(keyword: str, found: list[Members]) -> dict[str, Schema]:
        schemas: dict[str, list[Schema]] = {}
        for properties, _, _ in found:
            for name, member in properties.items():
                schemas.setdefault(name, []).append(member)
        return {name: _joined(keyword, members) for name, members in schemas.items()}

    def both(found: list[Members]) -> Members:
        others = [each[2] for each in found if each[2] is not None]
        rest: Schema = None
        if any(each is False for each in others):
            rest = False
        elif others:
            rest = _joined("allOf", others)
        return merged("allOf", found), frozenset(name for each in found for name in each[1]), rest

    def either(branches: list[Members | None]) -> Members | None:
        if not (found := [branch for branch in branches if branch]):
            return None
        others = [each[2] for each in found if each[2] is not None and each[2] is not False]
        rest: Schema = None
        if others:
            rest = _joined("anyOf", others)
        elif all(each[2] is False for each in found):
            rest = False
        return merged("anyOf", found), frozenset.intersection(*(each[1] for each in found)), rest

    properties, required, others = _fold(schema, root, own, both, either) or ({}, frozenset(), None)
    if others is None:
        others = not properties
    if others is True:
        others = {}
    elif not isinstance(others, dict):
        others = None
    undescribed = {name: others or {} for name in sorted(required) if name not in properties}
    return (
        {name: value for name, value in properties.items() if value is not False} | undescribed,
        required,
        others,
    )


def items_of(schema: Schema, root: Schema, index: int) -> Schema:
    """The schema of an array's item at `index`."""

    def own(node: dict[str, Any]) -> Schema:
        return mapping(item_at(node, index)) or None

    def either(branches: list[Schema]) -> Schema:
        found = [branch for branch in branches if branch is not None]
        return _joined("anyOf", found) if found else None

    return _fold(schema, root, own, lambda found: _joined("allOf", found), either) or {}
