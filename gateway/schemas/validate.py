"""Checks a client's schema, and a model's text against it."""

import functools
import json
import math
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NoReturn

import jsonschema_rs

from gateway.chat.errors import bad_request
from gateway.schemas.patterns import FORMATS, portable
from gateway.schemas.refs import (
    Schema,
    listed,
    mapping,
    most_rules_for_one_value,
    resolve,
    subschemas,
    unresolved,
)
from gateway.schemas.shape import ALIASES, declared_types

MAX_SCHEMA_CHARS = 2_000_000
MAX_RULES_FOR_ONE_VALUE = 1_000_000
_MESSAGE_CHARS = 300
_PATTERNS = jsonschema_rs.FancyRegexOptions(backtrack_limit=100_000)
_TUPLE_STEP = re.compile(r"/items(?=/\d+(/|$))")
_DRAFTS = ("draft-04", "draft-06", "draft-07", "2019-09")


@dataclass(frozen=True)
class Violation:
    path: str
    message: str


def check_schema(schema: Schema) -> None:
    """Raises a 400 unless the schema is valid and self-contained."""
    _validator(schema)


def check_schemas(schemas: Iterable[Schema]) -> None:
    for schema in schemas:
        check_schema(schema)


def violation(schema: Schema, text: str) -> Violation | None:
    """The first way in which `text` breaks the schema."""
    validator = _validator(schema)
    try:
        value = json.loads(text, parse_constant=_not_a_number, parse_float=_finite)
    except (ValueError, RecursionError) as error:
        return Violation("$", f"not valid JSON: {error}")
    try:
        validator.validate(value)
    except jsonschema_rs.ValidationError as error:
        return Violation(_path(error.instance_path), _brief(error.message))
    except ValueError as error:  # a lone surrogate, or nesting too deep for the library
        return Violation("$", _brief(str(error)))
    return None


def _not_a_number(text: str) -> NoReturn:
    raise ValueError(f"{text[:40]} is not a finite number")


def _finite(text: str) -> float:
    return value if math.isfinite(value := float(text)) else _not_a_number(text)


def _path(steps: Iterable[str | int]) -> str:
    return "$" + "".join(
        f".{step}" if str(step).isidentifier() else f"[{json.dumps(step)}]" for step in steps
    )


def _brief(message: str) -> str:
    """Messages quote the value first and give the reason last, so the middle goes."""
    half = _MESSAGE_CHARS // 2
    return message if len(message) <= _MESSAGE_CHARS else f"{message[:half]}...{message[-half:]}"


def _validator(schema: Schema) -> jsonschema_rs.Validator:
    if not isinstance(schema, dict | bool):
        raise bad_request("The schema must be an object or a boolean.")
    try:
        source = json.dumps(schema)
        if len(source) > MAX_SCHEMA_CHARS:
            raise bad_request(
                f"The schema is too large: the limit is {MAX_SCHEMA_CHARS:,} characters."
            )
        return _compiled(source)
    except RecursionError:
        raise bad_request("The schema is nested too deeply.") from None
    except jsonschema_rs.ValidationError as error:
        raise bad_request(
            f"The schema is invalid at {_path(error.instance_path)}: {_brief(error.message)}"
        ) from None
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        raise bad_request(f"The schema is invalid: {_brief(str(error))}") from None


@functools.lru_cache(maxsize=256)
def _compiled(source: str) -> jsonschema_rs.Validator:
    schema = json.loads(source)
    nodes = list(subschemas(schema))
    # The library scopes references by `$id`, which `resolve` does not.
    # It then gives the verdict itself.
    if not any("$id" in node for node in nodes[1:]):
        for node in nodes:
            if "$ref" in node and resolve(node["$ref"], schema) is None:
                raise bad_request(unresolved(node["$ref"]))
    if most_rules_for_one_value(schema) > MAX_RULES_FOR_ONE_VALUE:
        raise bad_request(
            f"The schema's references apply over {MAX_RULES_FOR_ONE_VALUE:,} rules to one value. "
            "Remove those that repeat."
        )
    draft = next((name for name in _DRAFTS if name in str(mapping(schema).get("$schema"))), None)
    for node in nodes:
        _tolerate(node, draft)
    if draft:
        template = (
            "https://json-schema.org/draft/{}/schema"
            if draft[0] == "2"
            else "http://json-schema.org/{}/schema#"
        )
        schema["$schema"] = template.format(draft)
    return jsonschema_rs.validator_for(
        schema,
        validate_formats=True,
        formats=_format_checks(),
        offline=True,
        pattern_options=_PATTERNS,
    )


@functools.cache
def _format_checks() -> dict[str, Callable[[str], bool]]:
    """A value passes if the standard allows it, or our grammar does."""

    def check(name: str) -> Callable[[str], bool]:
        ours = re.compile(FORMATS[name], re.ASCII)
        standard = jsonschema_rs.validator_for({"format": name}, validate_formats=True)
        return lambda text: standard.is_valid(text) or ours.fullmatch(text) is not None

    is_regex = jsonschema_rs.validator_for({"format": "regex"}, validate_formats=True).is_valid
    return {name: check(name) for name in FORMATS} | {"regex": lambda x: is_regex(portable(x))}


def _tolerate(node: dict[str, Any], draft: str | None) -> None:
    """Rewrites the habits of other drafts and of OpenAPI in the terms of the draft in force."""
    node.pop("$schema", None)
    for key in [
        key for key, value in node.items() if value is None and key not in ("const", "default")
    ]:
        del node[key]
    if isinstance(node.get("pattern"), str):
        node["pattern"] = portable(node["pattern"])
    names = listed(node.get("type")) or [node.get("type")]
    if all(isinstance(name, str) and name.lower() in ALIASES for name in names):
        node["type"] = (
            sorted(declared_types(node))
            if len(declared_types(node)) > 1
            else min(declared_types(node))
        )
    elif names == ["any"]:
        del node["type"]
    if isinstance(required := node.get("required"), bool) or required == []:
        del node["required"]
    elif isinstance(required, list) and all(isinstance(name, str) for name in required):
        node["required"] = list(dict.fromkeys(required))
    if not isinstance(node.get("examples", []), list):
        del node["examples"]
    for exclusive, inclusive in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        flagged = draft != "draft-04" and isinstance(node.get(exclusive), bool)
        if flagged and node.pop(exclusive) and inclusive in node:
            node[exclusive] = node.pop(inclusive)
    if draft is None:
        if isinstance(node.get("$ref"), str):
            node["$ref"] = _TUPLE_STEP.sub("/prefixItems", node["$ref"])
        if isinstance(node.get("items"), list):
            node["prefixItems"], node["items"] = node["items"], node.pop("additionalItems", True)
        if str(node.get("$id")).startswith("#"):
            name = node.pop("$id")[1:]
            if name.replace("-", "_").isidentifier():
                node["$anchor"] = name
