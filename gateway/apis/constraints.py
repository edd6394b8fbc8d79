"""Every spelling in which clients constrain an answer, read as one schema or one grammar."""

import re
from dataclasses import replace
from typing import Annotated, Any

from msgspec import Meta, Struct

from gateway.chat.errors import GatewayError, bad_request
from gateway.chat.request import ChatRequest, Json
from gateway.chat.unsupported import not_offered
from gateway.schemas.refs import Schema
from gateway.schemas.text import KEYWORD, choice_schema, is_text, regex_schema
from gateway.schemas.validate import MAX_SCHEMA_CHARS
from gateway.web import json_text
from gateway.web.fields import convert

ANY_OBJECT = {"type": "object"}
Choices = Annotated[list[str], Meta(min_length=1)]
_ROOT_RULE = re.compile(r"(?<![\w-])root\s*::=")
# A literal, a class, a token or a comment is matched only to be skipped.
_UNDERSCORE = re.compile(r'"(?:[^"\\]|\\.)*+"?|\[(?:[^\]\\]|\\.)*+\]?|<[^>]*+>?|#.*|(_)')


class StructuredOutputs(Struct, forbid_unknown_fields=True):
    json: Json | str | None = None
    json_object: bool | None = None
    choice: Choices | None = None
    regex: str | None = None
    grammar: str | None = None
    structural_tag: Any = None
    # These only tune how vLLM writes JSON that fits the schema either way.
    whitespace_pattern: str | None = None
    disable_any_whitespace: bool | None = None
    disable_additional_properties: bool | None = None
    disable_fallback: bool | None = None


class Spellings(Struct):
    """vLLM's fields, its older ones, and SGLang's."""

    structured_outputs: StructuredOutputs | None = None
    guided_json: Json | str | None = None
    guided_choice: Choices | None = None
    guided_regex: str | None = None
    guided_grammar: str | None = None
    structural_tag: Any = None
    regex: str | None = None
    ebnf: str | None = None


CONSTRAINT_FIELDS = Spellings.__struct_fields__


def constrained(request: ChatRequest, body: Json) -> ChatRequest:
    """The request, with the schema or grammar that `body` asks for in any of `Spellings`."""
    _refuse_our_keyword(request.schema)
    sent = convert(body, Spellings)
    inner = sent.structured_outputs or StructuredOutputs()
    if sent.structural_tag or inner.structural_tag:
        raise not_offered("structural_tag", "Use `tools`, or a schema.")
    schemas = [request.schema, ANY_OBJECT if inner.json_object else None]
    schemas += map(_parsed, (sent.guided_json, inner.json))
    schemas += map(choice_schema, filter(None, (sent.guided_choice, inner.choice)))
    schemas += map(regex_schema, filter(None, (sent.guided_regex, inner.regex, sent.regex)))
    fields = {k: v for k, v in request.fields.items() if k not in CONSTRAINT_FIELDS}
    grammars = set(map(_gbnf, filter(None, (sent.guided_grammar, inner.grammar, sent.ebnf))))
    for grammar in grammars:
        if (fields.get("grammar") or grammar) != grammar:
            raise bad_request("The request has two different grammars. Send only one.", "grammar")
        fields["grammar"] = grammar
    return replace(request, schema=one_schema(*schemas), fields=fields)


def one_schema(*schemas: Schema | None) -> Schema | None:
    """Some clients send one constraint in several spellings, or JSON mode beside a schema."""
    given = [schema for schema in schemas if schema is not None]
    if not any(map(is_text, given)):
        given = [schema for schema in given if schema != ANY_OBJECT] or given
    if any(schema != given[0] for schema in given):
        raise bad_request(
            "The request has two different schemas, choices or patterns for its answer. "
            "Send only one."
        )
    return given[0] if given else None


def described(schema: Json | bool, description: str | None) -> Json | bool:
    """Adds a response format's description to its schema, which is all that the model sees."""
    if not description or not isinstance(schema, dict) or schema.get("description") == description:
        return schema
    texts = filter(None, (description, schema.get("description")))
    return schema | {"description": "\n".join(map(str, texts))}


def _parsed(schema: Json | str | None) -> Json | None:
    if isinstance(schema, str):
        if len(schema) > MAX_SCHEMA_CHARS:
            raise bad_request(f"The schema is over {MAX_SCHEMA_CHARS:,} characters.")
        try:
            schema = json_text.parse(schema.encode())[0]
        except GatewayError as error:
            raise bad_request(f"The schema's text is read as a body is. {error}") from None
    _refuse_our_keyword(schema)
    return schema


def _refuse_our_keyword(schema: object) -> None:
    if is_text(schema):
        raise bad_request(f"The keyword `{KEYWORD}` is the gateway's own. Remove it.")


def _gbnf(grammar: str) -> str:
    """vLLM allows an underscore in a rule's name, and llama.cpp does not."""
    if not _ROOT_RULE.search(grammar):
        fix = "Only GBNF is read, which has a rule `root ::= ...`. Rewrite it, or send a schema."
        raise not_offered("guided_grammar", fix)
    return _UNDERSCORE.sub(lambda found: "--" if found[1] else found[0], grammar)
