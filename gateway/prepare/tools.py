"""Tools in the form that templates expect."""

import json
from typing import Any

from gateway.chat.request import Json
from gateway.schemas.shape import members_of, types_of


def normal_tools(tools: list[Json]) -> list[Json]:
    """Tools with the three keys that templates expect, and no others."""
    functions = [tool["function"] for tool in tools]
    return [
        {
            "type": "function",
            "function": {
                "name": function["name"],
                "description": function.get("description") or "",
                "parameters": function.get("parameters") or {"type": "object", "properties": {}},
            },
        }
        for function in functions
    ]


def plain_tools(tools: list[Json]) -> list[Json]:
    """For a template that trips over a schema. Only the prompt gets these: grammar and validation keep the original."""
    functions = [tool["function"] for tool in tools]
    return [
        {"type": "function", "function": f | {"parameters": _plain_root(f["parameters"])}}
        for f in functions
    ]


def _plain_root(root: Json) -> Json:
    properties, required, _ = members_of(root, root)
    return dict(
        _plain(
            root | {"type": "object", "properties": properties, "required": sorted(required)}, root
        )
    )


def _plain(schema: Any, root: Json) -> Any:
    """One type for each value, and text wherever a template joins a value to its own."""
    if isinstance(schema, list):
        return [_plain(each, root) for each in schema]
    if not isinstance(schema, dict):
        return {"type": "string"}
    plain = {key: value for key, value in schema.items() if value is not None}
    plain["type"] = max(types_of(schema, root) - {"null"}, default="string")
    for key in plain.keys() & {"default", "description"}:
        plain[key] = (
            plain[key]
            if isinstance(plain[key], str)
            else json.dumps(plain[key], ensure_ascii=False)
        )
    for key in plain.keys() & {"items", "additionalProperties", "anyOf", "oneOf", "allOf"}:
        plain[key] = plain[key] if isinstance(plain[key], bool) else _plain(plain[key], root)
    if isinstance(plain.get("properties"), dict):
        plain["properties"] = {
            name: _plain(member, root) for name, member in plain["properties"].items()
        }
    return plain
