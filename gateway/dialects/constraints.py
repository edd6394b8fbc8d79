"""What holds a request's output to its schemas: our grammar, or for the worker's chat route a simpler schema."""

from functools import lru_cache
from typing import Any

import msgspec

from gateway.chat.errors import GatewayError
from gateway.chat.request import ChatRequest, Json
from gateway.dialects.grammar import Grammar, eager_grammar, lazy_grammar
from gateway.dialects.opening import Opening
from gateway.families.syntax import Family
from gateway.schemas.compile import Compiler
from gateway.schemas.gbnf import Rules
from gateway.schemas.shape import types_of
from gateway.schemas.simplify import simplified

ANY_OBJECT = {"type": "object"}


def turn_grammar(
    family: Family, request: ChatRequest, tools: list[Json], opening: Opening, thinks: bool
) -> Grammar | None:
    names = {tool["function"]["name"] for tool in request.callable_tools}
    schemas = {
        f["name"]: f["parameters"] for tool in tools if (f := tool["function"])["name"] in names
    }
    required = request.tool_choice == "required"
    # A grammar starts at its root, so it cannot hold an answer that is half written.
    eager = required or (request.schema is not None and not opening.answer)
    if not eager and not schemas:
        return None
    several = request.parallel_tool_calls is not False and not (
        required and len(request.allowed_tools) == 1
    )
    wanted = msgspec.json.encode([None if required else request.schema, schemas])
    return _grammar(family, wanted, eager, several, thinks and not opening.thought_ended)


@lru_cache(maxsize=32)
def _grammar(family: Family, wanted: bytes, eager: bool, several: bool, may_think: bool) -> Grammar:
    def build(tools: Json) -> Grammar:
        if eager:
            return eager_grammar(family, schema, tools, several=several, may_think=may_think)
        return lazy_grammar(family, tools)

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
    return (
        parameters
        if types == {"object"}
        else parameters | ANY_OBJECT
        if not types or "object" in types
        else ANY_OBJECT
    )


def _compiles(schema: Any) -> bool:
    try:
        Compiler(Rules(), schema, ordered=False).value(schema)
    except GatewayError:
        return False
    return True


def forwarded_tools(request: ChatRequest, tools: list[Json]) -> list[Json]:
    """llama-server treats a named choice as `auto`, so only the allowed tools are offered."""
    offered = [
        t["function"]
        for t in tools
        if not request.allowed_tools or t["function"]["name"] in request.allowed_tools
    ]
    return [
        {"type": "function", "function": f | {"parameters": simplified(f["parameters"])}}
        for f in offered
    ]


def forwarded_format(schema: Any) -> Json:
    return {
        "type": "json_schema",
        "json_schema": {"name": "answer", "schema": simplified(schema) or ANY_OBJECT},
    }
