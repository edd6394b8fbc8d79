"""A schema cut down to what every llama-server can turn into a grammar.

It admits at least what the original does.
"""

import re
from typing import Any

from gateway.schemas.refs import Schema, listed, mapping, resolve

MAX_DEPTH = 24
MAX_NODES = 5000
MAX_REPEATS = 200
# A keyword of another type, such as a null description, breaks templates and llama-server.
KEPT: dict[str, type | tuple[type, ...]] = {
    "type": (str, list),
    **dict.fromkeys(("enum", "required"), list),
    **dict.fromkeys(("const", "default"), object),
    **dict.fromkeys(("description", "title"), str),
    **dict.fromkeys(("minimum", "maximum"), (int, float)),
}
COUNTS = ("minLength", "maxLength", "minItems", "maxItems")
PLAIN_PATTERN = re.compile(r"\^(?:[\w \[\]|+*-]|\{\d{1,2}(,\d{1,2})?\})+\$")
FORMATS = ("date", "time", "date-time", "uuid")


def simplified(root: Schema) -> dict[str, Any]:
    """Writes references out. What recurs a third time, or is past a limit, becomes any value."""
    budget = MAX_NODES

    def walk(node: Schema, path: tuple[int, ...]) -> dict[str, Any]:
        nonlocal budget
        budget -= 1
        if (
            not isinstance(node, dict)
            or budget < 0
            or len(path) > MAX_DEPTH
            or path.count(id(node)) > 1
        ):
            return {}
        path = (*path, id(node))
        result = {key: value for key, value in node.items() if isinstance(value, KEPT.get(key, ()))}
        if node.get("format") in FORMATS:
            result["format"] = node["format"]
        result |= {
            key: node[key]
            for key in COUNTS
            if isinstance(node.get(key), int) and node[key] <= MAX_REPEATS
        }
        if PLAIN_PATTERN.fullmatch(str(node.get("pattern"))):
            result["pattern"] = node["pattern"]
        if node.get("properties") == {} and len(path) > 1:
            # llama-server would allow only `{}`. At the top, that is a tool with no arguments.
            result["additionalProperties"] = True
        elif "properties" in node:
            result["properties"] = {
                key: walk(item, path) for key, item in mapping(node["properties"]).items()
            }
        for key in ("items", "additionalProperties"):
            if isinstance(node.get(key), dict):
                result[key] = walk(node[key], path)
        if node.get("additionalProperties") is False and "patternProperties" not in node:
            result["additionalProperties"] = False
        if "prefixItems" in node:
            result.pop("items", None)
            result["prefixItems"] = [walk(item, path) for item in listed(node["prefixItems"])]
        if (options := listed(node.get("anyOf") or node.get("oneOf"))) and "properties" not in node:
            result["anyOf"] = [walk(option, path) for option in options]
        for part in [
            *([resolve(node["$ref"], root)] if "$ref" in node else []),
            *listed(node.get("allOf")),
        ]:
            result = _both(walk(part, path), result)
        if result.get("type") == "array" and "prefixItems" not in result:
            result.setdefault("items", {})
        return result

    return walk(root, ())


def _both(first: dict[str, Any], second: dict[str, Any]) -> dict[str, Any]:
    result = first | second
    if "properties" in result:
        result["properties"] = first.get("properties", {}) | second.get("properties", {})
    if "required" in result:
        result["required"] = list(
            dict.fromkeys(map(str, listed(first.get("required")) + listed(second.get("required"))))
        )
    return result
