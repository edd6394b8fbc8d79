"""What holds an output to its schemas: our grammar, or a simpler schema for the chat route."""

from functools import lru_cache
from typing import Any

import msgspec
from msgspec.structs import replace

from gateway.chat.errors import GatewayError
from gateway.chat.messages import Tool
from gateway.chat.request import ChatRequest, Json
from gateway.families.syntax import Family
from gateway.families.table import PLAIN
from gateway.prompt.grammar.turn import PLACES, Grammar, eager_grammar, lazy_grammar
from gateway.prompt.opening import Opening
from gateway.prompt.signature import CALL_END
from gateway.schemas.compile import Compiler
from gateway.schemas.gbnf import Rules
from gateway.schemas.shape import types_of
from gateway.schemas.simplify import simplified
from gateway.schemas.text import as_structured_outputs, is_text

ANY_OBJECT = {"type": "object"}
OTHER_KEYS = {"additionalProperties", "patternProperties", "allOf", "anyOf", "oneOf", "$ref"}


def turn_grammar(
    family: Family, request: ChatRequest, tools: list[Tool], opening: Opening, thinks: bool
) -> Grammar | None:
    names = {tool.name for tool in request.callable_tools}
    schemas = {tool.name: tool.parameters for tool in tools if tool.name in names}
    required = request.tool_choice == "required"
    eager = required or request.schema is not None
    if not eager and not schemas:
        return None
    one_named_call = required and len(request.allowed_tools) == 1
    several = request.parallel_tool_calls is not False and not one_named_call
    wanted = msgspec.json.encode([None if required else request.schema, schemas])
    return _grammar(family, wanted, eager, several, thinks and not opening.thought_ended)


def answer_grammar(request: ChatRequest) -> str:
    """For the answer alone, with no thought before it and no markup around it."""
    wanted = msgspec.json.encode([request.schema, {}])
    return _grammar(PLAIN, wanted, True, False, False).text("answer")


def arguments_grammar(request: ChatRequest) -> Grammar:
    """For an answer that is written as the arguments of a call."""
    rules = Rules()
    value = Compiler(rules, request.schema, ordered=True).value(request.schema)
    root = rules.add(f'" "? {value} {CALL_END}')
    return Grammar(rules.text(), dict.fromkeys(PLACES, root))


@lru_cache(maxsize=32)
def _grammar(family: Family, wanted: bytes, eager: bool, several: bool, may_think: bool) -> Grammar:
    def build(tools: Json) -> Grammar:
        if eager:
            return eager_grammar(family, schema, tools, several=several, may_think=may_think)
        return lazy_grammar(family, tools, may_think=may_think)

    schema, sent = msgspec.json.decode(wanted)
    tools = {name: _as_object(parameters) for name, parameters in sent.items()}
    try:
        return build(tools)
    except GatewayError:
        # One tool with a broken or oversized schema must not cost an agent all its tools.
        return build(
            {
                name: parameters if _compiles(parameters) else ANY_OBJECT
                for name, parameters in tools.items()
            }
        )


def _as_object(parameters: Any) -> Any:
    types = types_of(parameters, parameters)
    names_no_key = parameters.get("properties") == {} and not parameters.get("required")
    if names_no_key and OTHER_KEYS.isdisjoint(parameters):
        # This is how clients write a tool with no arguments. Further in, it means any object.
        return parameters | ANY_OBJECT | {"additionalProperties": False}
    if types == {"object"}:
        return parameters
    if not types or "object" in types:
        return parameters | ANY_OBJECT
    return ANY_OBJECT


def _compiles(schema: Any) -> bool:
    try:
        Compiler(Rules(), schema, ordered=False).value(schema)
    except GatewayError:
        return False
    return True


def forwarded_tools(request: ChatRequest, tools: list[Tool], foreign: bool) -> list[Tool]:
    """llama-server treats a named choice as `auto`, so only the allowed tools are offered."""
    offered = filter(request.allows, tools)
    if foreign:
        return list(offered)
    return [replace(tool, parameters=simplified(tool.parameters)) for tool in offered]


def forwarded_format(schema: Any) -> Json:
    return {
        "type": "json_schema",
        "json_schema": {"name": "answer", "schema": simplified(schema) or ANY_OBJECT},
    }


def foreign_format(schema: Any) -> Json:
    """The schema stays whole, since only llama.cpp's gaps are known."""
    if is_text(schema):
        return {"structured_outputs": as_structured_outputs(schema)}
    if not isinstance(schema, dict) or schema in ({}, ANY_OBJECT):
        return {"response_format": {"type": "json_object"}}
    named = {"name": "answer", "schema": schema}
    return {"response_format": {"type": "json_schema", "json_schema": named}}
