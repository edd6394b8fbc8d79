"""Tools in the form that templates expect."""

import json
from typing import Any

from msgspec.structs import replace

from gateway.chat.messages import Tool
from gateway.chat.request import Json
from gateway.schemas.shape import members_of, types_of


def normal_tools(tools: list[Tool]) -> list[Tool]:
    """Templates expect every tool to have a schema."""
    return [tool if tool.parameters else _without_arguments(tool) for tool in tools]


def _without_arguments(tool: Tool) -> Tool:
    return replace(tool, parameters={"type": "object", "properties": {}})


def plain_tools(tools: list[Tool]) -> list[Tool]:
    """For a template that trips over a schema. Grammar and validation keep the original."""
    return [replace(tool, parameters=_plain_root(tool.parameters)) for tool in tools]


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
        if not isinstance(plain[key], str):
            plain[key] = json.dumps(plain[key], ensure_ascii=False)
    for key in plain.keys() & {"items", "additionalProperties", "anyOf", "oneOf", "allOf"}:
        if not isinstance(plain[key], bool):
            plain[key] = _plain(plain[key], root)
    if isinstance(plain.get("properties"), dict):
        plain["properties"] = {
            name: _plain(member, root) for name, member in plain["properties"].items()
        }
    return plain
