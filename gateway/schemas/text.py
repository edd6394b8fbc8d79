"""Answers that are bare text and not JSON: one of some choices, or a match of a pattern.

Each is carried as the schema of a string with one keyword of our own, so that it takes the same
path as any other schema. The keyword holds the constraint as the client gave it.
"""

import json
from collections.abc import Sequence
from typing import Any

from gateway.chat.errors import bad_request
from gateway.schemas.gbnf import Rules, literal
from gateway.schemas.notation import RAW
from gateway.schemas.refs import Schema
from gateway.schemas.strings import Strings
from gateway.schemas.validate import Violation, violation

KEYWORD = "x-bare-text"


def choice_schema(choices: list[str]) -> Schema:
    return {"type": "string", "enum": list(dict.fromkeys(choices)), KEYWORD: {"choice": choices}}


def regex_schema(regex: str) -> Schema:
    return {"type": "string", "pattern": f"^(?:{regex})$", KEYWORD: {"regex": regex}}


def is_text(schema: object) -> bool:
    return isinstance(schema, dict) and KEYWORD in schema


def as_structured_outputs(schema: Any) -> Any:
    """Any schema in the form that vLLM takes."""
    return schema[KEYWORD] if is_text(schema) else {"json": schema}


def instruction(schema: Any) -> str:
    """What a model is told of its answer."""
    if "enum" in schema:
        return "Answer with exactly one of these, and nothing else:\n" + "\n".join(schema["enum"])
    regex = schema[KEYWORD]["regex"]
    return f"Answer only with text that matches this regular expression:\n{regex}"


def text_rule(rules: Rules, schema: Any) -> str:
    """A pattern that no grammar can hold allows any text here, and is left to validation."""
    if "enum" in schema:
        rule = rules.either(map(literal, schema["enum"]))
    else:
        rule = Strings(rules, RAW).matching([schema["pattern"]], 0, None)
    if rule is None:
        raise bad_request("No text matches the regular expression.")
    return rule


def answer_violation(schema: Schema, answer: str, stops: Sequence[str]) -> Violation | None:
    """Bare text may end in a stop string, which has been cut off the answer."""
    if not is_text(schema):
        return violation(schema, answer)
    if any(not violation(schema, json.dumps(answer + stop)) for stop in stops):
        return None
    return violation(schema, json.dumps(answer))
