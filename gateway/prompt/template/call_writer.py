"""Writes calls as a family's model would. It mirrors what `CallReader` reads."""

import json
from typing import Any, assert_never

from gateway.chat.messages import ToolCall
from gateway.families.syntax import GEMMA_QUOTE, Calls, Elements, Envelope, Literals, Tags, pieces
from gateway.schemas.shape import type_of

FIELDS = {"header": " <|constrain|>json<|message|>", "id": "call00000"}


def written_calls(syntax: Calls, calls: list[ToolCall]) -> str:
    written = [_call(syntax, call, number) for number, call in enumerate(calls)]
    opener, tail = syntax.open[0], _filled(syntax.tail)
    if isinstance(syntax.arguments, Envelope) and syntax.tail.startswith("\n"):
        # Such a call stands on a line of its own, between its two tags.
        return "\n".join(f"{opener}\n{call.removesuffix(tail)}\n{tail}" for call in written)
    if not syntax.close:
        return "\n".join(opener + call for call in written)
    between = f"{syntax.separator} " if syntax.separator else ""
    return opener + syntax.start + between.join(written) + _filled(syntax.close)


def _call(syntax: Calls, call: ToolCall, number: int) -> str:
    match form := syntax.arguments:
        case Envelope():
            arguments = _json({form.name_key: call.name, form.arguments_key: call.arguments})
        case Literals("python"):
            keywords = (f"{key}={value!r}" for key, value in call.arguments.items())
            arguments = f"({', '.join(keywords)})"
        case Literals():
            arguments = (_gemma if form.notation == "gemma" else _json)(call.arguments)
        case Tags():
            arguments = "".join(_tagged(form, key, value) for key, value in call.arguments.items())
        case Elements():
            arguments = _children(form.prefix, call.arguments)
        case _:
            assert_never(form)
    head = _filled(syntax.head, name=call.name, number=str(number))
    return head + arguments + _filled(syntax.tail)


def _filled(pattern: str, **fields: str) -> str:
    known = FIELDS | fields
    # A name must be kept apart from the fence that follows it.
    space = "\n" if "```" in pattern else ""
    return "".join(
        {"text": value, "space": space, "field": known.get(value, "")}[kind]
        for kind, value in pieces(pattern)
    )


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _unquoted(value: Any) -> str:
    return value if isinstance(value, str) else _json(value)


def _tagged(tags: Tags, key: str, value: Any) -> str:
    opening = _filled(tags.open, key=key, quoted=_json(isinstance(value, str)), type=type_of(value))
    return opening + tags.padding + _unquoted(value) + tags.padding + tags.close


def _children(prefix: str, value: Any) -> str:
    if not isinstance(value, dict | list):
        return _unquoted(value)
    members = value.items() if isinstance(value, dict) else (("item", item) for item in value)
    return "".join(
        f"{prefix}<{key}>{_children(prefix, member)}{prefix}</{key}>" for key, member in members
    )


def _gemma(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{_gemma(member)}" for key, member in value.items()) + "}"
    if isinstance(value, list):
        return f"[{','.join(map(_gemma, value))}]"
    return GEMMA_QUOTE + value + GEMMA_QUOTE if isinstance(value, str) else _json(value)
