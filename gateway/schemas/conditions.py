"""Conditional keywords on objects, rewritten as the unions that a grammar can hold."""

from typing import Any

from gateway.schemas.refs import Schema, listed, mapping

_DEPENDENCIES = ("dependentRequired", "dependentSchemas", "dependencies")
_NOTES = frozenset({"title", "description", "$comment"})
CONDITIONAL = frozenset({"if", "oneOf", *_DEPENDENCIES})


def unions(schema: dict[str, Any]) -> list[list[Schema]]:
    """Lists of schemas. A value that fits one of each meets the conditions that we understand."""
    found: list[list[Schema]] = []
    if "if" in schema and (failing := _failing(schema["if"])):
        met = {"allOf": [schema["if"], schema.get("then", True)]}
        found.append([met, {"allOf": [{"anyOf": failing}, schema.get("else", True)]}])
    for keyword in _DEPENDENCIES:
        for name, needs in mapping(schema.get(keyword)).items():
            then = {"required": needs} if isinstance(needs, list) else needs
            found.append([_absent(name), {"allOf": [{"required": [name]}, then]}])
    # "Exactly one of these keys": the one kind of oneOf whose branches commonly overlap.
    branches = [mapping(branch) for branch in listed(schema.get("oneOf"))]
    if 1 < len(branches) <= 8 and all(
        branch.keys() - _NOTES == {"required"} for branch in branches
    ):
        found.append(
            [
                {"allOf": [one, *({"anyOf": _failing(b)} for b in branches if b is not one)]}
                for one in branches
            ]
        )
    return found


def _absent(name: str) -> Schema:
    return {"not": {"required": [name]}}


def _failing(condition: Schema) -> list[Schema]:
    """The ways for an object to fail a test of its members; none if it tests anything else."""
    test = mapping(condition)
    if (
        test.keys() - _NOTES - {"properties", "required", "type"}
        or test.get("type", "object") != "object"
    ):
        return []
    members = mapping(test.get("properties")).items()
    differing = [
        {"required": [name], "properties": {name: {"not": inner}}} for name, inner in members
    ]
    return [*map(_absent, listed(test.get("required"))), *differing]
