"""The JSON Schema of a YAML preset file. `python -m gateway.presets.schema` prints it."""

import json
from typing import Any

from backends.programs.flags import known_flags
from gateway.presets.keys import KEYS
from gateway.presets.values import OPTION_TYPES


def json_schema() -> dict[str, Any]:
    types: dict[str, Any] = {kind: type.schema for kind, type in OPTION_TYPES.items()}
    properties: dict[str, Any] = {}
    for flag in known_flags():
        place = f"section/properties/{flag.name}" if flag.name in KEYS else flag.kind
        properties |= {
            name.lstrip("-"): {"$ref": f"#/$defs/{place}"}
            for name in (*flag.names, *flag.negatives)
        }
    for key in KEYS.values():
        properties[key.name] = {
            "description": key.description or "Applied per request.",
            **key.type.schema,
        }
    section = {"$ref": "#/$defs/section"}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "llama-gateway presets",
        "type": "object",
        "properties": {
            "*": section,
            "defaults": section,
            "models": {"type": ["object", "null"], "additionalProperties": section},
            "version": {},
            "$schema": {"type": "string"},
        },
        "patternProperties": {"^x-": {}},
        "additionalProperties": section,
        # Other keys stay allowed: a newer llama-server has flags that this list lacks.
        "$defs": {
            "section": {"type": ["object", "null"], "properties": dict(sorted(properties.items()))},
            **types,
        },
    }


if __name__ == "__main__":
    print(json.dumps(json_schema(), indent=1))
