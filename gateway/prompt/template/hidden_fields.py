"""Makes up for a template that shows only part of a tool's schema.

Some templates write a schema in a notation of their own, and leave out what lies behind `$ref` or
`anyOf`, inside a list, or under a name such as `type`. To find out, a tool is rendered with a tag
in each of its names and descriptions. The parameters whose tags are missing from that prompt are
added to the tool's description, as JSON.
"""

import json
from functools import lru_cache
from typing import Any

import msgspec
from msgspec.structs import replace

from gateway.chat.messages import Tool
from gateway.chat.request import Json
from gateway.prompt.template.probe import ASK
from gateway.prompt.template.render import render_with_tools

DEFINITIONS = ("$defs", "definitions")
WITH_SCHEMAS = ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf")
KEYWORDS = frozenset({"type", "description", "properties", "required", "nullable", "items", "enum"})
"""A template may treat a parameter differently for having one of these names."""


def shown_whole(source: str, tools: list[Tool]) -> list[Tool]:
    notes = (_note_for(source, msgspec.json.encode(tool)) for tool in tools)
    return [
        replace(tool, description=f"{tool.description} {note}".lstrip()) if note else tool
        for tool, note in zip(tools, notes, strict=True)
    ]


@lru_cache(maxsize=1024)
def _note_for(source: str, encoded_tool: bytes) -> str:
    tool = msgspec.json.decode(encoded_tool, type=Tool)
    schema, tagger = tool.parameters, Tagger()
    try:
        tagged = replace(tool, parameters=tagger.tag_root(schema))
        variables = {"messages": [ASK], "bos_token": "", "eos_token": ""}
        prompt = render_with_tools(source, [tagged], variables)
    except Exception:  # The request's own rendering reports a template's faults.
        return ""
    hidden = {place for tag, place in tagger.places.items() if tag not in prompt}
    if not hidden:
        return ""
    lacks_definitions = any(key in DEFINITIONS for key, _ in hidden)
    shown = {key: value for key, value in schema.items() if (key, "") in hidden}
    properties = {
        name: member
        for name, member in _mapping(schema.get("properties")).items()
        if ("properties", name) in hidden or (lacks_definitions and _refers(member))
    }
    shown |= {"properties": properties} if properties else {}
    if lacks_definitions and "$ref" in schema:
        shown["$ref"] = schema["$ref"]
    if _refers(shown):
        shown |= {key: schema[key] for key in DEFINITIONS if key in schema}
    elif not (shown := {key: shown[key] for key in shown if key not in DEFINITIONS}):
        return ""
    return f"More about its parameters, as JSON Schema: {json.dumps(shown, ensure_ascii=False)}"


class Tagger:
    """Owns the tags of one schema, each with the top-level key and parameter that it lies under."""

    def __init__(self) -> None:
        self.places: dict[str, tuple[str, str]] = {}
        self._place = ("", "")

    def tag_root(self, schema: Json) -> Json:
        tagged = dict(schema)
        for key, value in schema.items():
            self._place = (key, "")
            if key in DEFINITIONS:
                tagged[key] = {name: self._schema(each) for name, each in _mapping(value).items()}
            elif key in WITH_SCHEMAS:
                tagged[key] = self._schema(value)
        return tagged | self._members(schema, is_root=True)

    def _tag(self, text: str) -> str:
        tag = f"Zq{len(self.places)}q"
        self.places[tag] = self._place
        return text + tag

    def _schema(self, schema: Any) -> Any:
        if isinstance(schema, list):
            return list(map(self._schema, schema))
        if not isinstance(schema, dict):
            return schema
        tagged = schema | {key: self._schema(schema[key]) for key in WITH_SCHEMAS if key in schema}
        if (text := schema.get("description")) and isinstance(text, str):
            tagged["description"] = self._tag(text)
        match schema.get("enum"):
            case [*others, str(last)]:
                tagged["enum"] = [*others, self._tag(last)]
        return tagged | self._members(schema)

    def _members(self, schema: Json, is_root: bool = False) -> Json:
        members: Json = {}
        for name, member in _mapping(schema.get("properties")).items():
            self._place = ("properties", name) if is_root else self._place
            if name in KEYWORDS and isinstance(member, dict):
                # Its name has to stay, so only a description can show whether it is there.
                members[name] = self._schema(
                    member | {"description": member.get("description") or "."}
                )
            else:
                members[self._tag(name)] = self._schema(member)
        return {"properties": members} if members else {}


def _mapping(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def _refers(schema: object) -> bool:
    return b'"$ref"' in msgspec.json.encode(schema)
