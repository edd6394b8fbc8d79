"""GBNF for a family's calls to the offered tools."""

import json
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from gateway.families.syntax import Calls, Elements, Envelope, Literals, Tags, first_text, pieces
from gateway.schemas.compile import GEMMA, JSON, PYTHON, Compiler
from gateway.schemas.gbnf import Rules, literal
from gateway.schemas.shape import items_of, members_of, types_of

NOTATIONS = {"json": JSON, "python": PYTHON, "gemma": GEMMA}
SPACE = r'"\n"{0,2} " "?'
INDENT = r'"\n"? " "{0,8}'
ANY_KEY = "[a-zA-Z0-9_.$-]{1,64}"
ANY_TAG_KEY = r'[^<>"\n]{1,250}'
FIELDS = {
    "number": "[0-9]{1,6}",
    "id": "[a-zA-Z0-9]{9}",
    "quoted": '("true" | "false")',
    "type": '("string" | "number" | "integer" | "boolean" | "array" | "object" | "null")',
    "header": (
        '("<|channel|>" [a-z]{1,12})? (" "? "<|constrain|>" " "? [a-z]{0,12} | " " [a-z]{0,12})? '
        '"<|message|>"'
    ),
}
PYTHON_WORDS = {"boolean": '"True" | "False"', "null": '"None"'}
ELEMENT_DEPTH = 4
Member = Callable[[str, Any], str]
"""The GBNF for one argument, given that of its key, and its schema."""


class CallGrammar:
    """Adds the rules for one call to any of the tools. It mirrors what `CallReader` reads."""

    def __init__(self, rules: Rules, syntax: Calls, tools: Mapping[str, Any]) -> None:
        self._rules = rules
        self._syntax = syntax
        self.space = rules.add(INDENT if syntax.start else SPACE)
        self.call = rules.add(
            " | ".join(self._call(name, schema) for name, schema in tools.items())
        )

    def after_opener(self, several: bool) -> str:
        syntax, space = self._syntax, self.space
        start = "" if syntax.name_comes_first else self._pattern(f"\n{syntax.start}\n")
        if not syntax.close:
            return f"{start} {self.call}"
        more = f"({space} {literal(syntax.separator)} {space} {self.call})*" if several else ""
        return f"{start} {self.call} {more} {space} {self._pattern(syntax.close)}"

    def _pattern(self, pattern: str, **fields: str) -> str:
        known = FIELDS | fields
        parts = []
        for kind, value in pieces(pattern.replace("\n\n", "\n")):
            match kind:
                case "text":
                    parts.append(literal(value))
                case "space":
                    parts.append(self.space)
                case "field":
                    parts.append(known[value])
        return " ".join(parts)

    def _call(self, name: str, schema: Any) -> str:
        syntax, arguments = self._syntax, self._syntax.arguments
        notation = NOTATIONS[arguments.notation] if isinstance(arguments, Literals | Tags) else JSON
        self._root = schema
        self._compiler = Compiler(self._rules, schema, notation, ordered=False)
        if isinstance(arguments, Envelope):
            body = self._envelope(arguments, name)
        elif isinstance(arguments, Tags):
            tagged = self._members(
                schema,
                partial(self._tagged, arguments, may_be_last=False),
                last=partial(self._tagged, arguments, may_be_last=True),
            )
            body = f"{self.space} {tagged}"
        elif isinstance(arguments, Elements):
            body = self._children(arguments, schema, 0)
        elif arguments.notation == "python":
            keywords = self._members(
                schema,
                lambda key, value: f'{key} "=" {self._compiler.value(value)}',
                f'"," {self.space}',
            )
            body = f'"(" {keywords} ")"'
        else:
            body = f"{self.space} {self._compiler.value(schema)}"
        return self._rules.add(
            f"{self._pattern(syntax.head, name=literal(name))} {body} {self._pattern(syntax.tail)}"
        )

    def _envelope(self, envelope: Envelope, name: str) -> str:
        def member(key: str, value: str) -> str:
            return f'{literal(json.dumps(key))} ":" " "? {value}'

        members = [
            (member(envelope.name_key, literal(json.dumps(name, ensure_ascii=False))), True),
            (member(envelope.arguments_key, self._compiler.value(self._root)), True),
        ]
        if envelope.id_key:
            members.append((member(envelope.id_key, r'"\"" [a-zA-Z0-9_-]{1,40} "\""'), False))
        if self._syntax.bare:
            members.append((member("type", literal('"function"')), False))
        inside = self._rules.any_order(
            [(self._rules.add(m), required) for m, required in members], f'"," {self.space}'
        )
        return f'"{{" {self.space} {inside} {self.space} "}}"'

    def _members(
        self, schema: Any, member: Member, separator: str = "", last: Member | None = None
    ) -> str:
        """`last` takes the place of `member` once no required argument has to follow."""
        properties, required, others = members_of(schema, self._root)
        if required - properties.keys():
            properties = dict.fromkeys(sorted(required), True) | properties
        keys = {literal(key): value for key, value in properties.items() if value is not False}
        any_key = ANY_KEY if isinstance(self._syntax.arguments, Literals) else ANY_TAG_KEY
        if others is not None:
            keys[any_key] = others
        rules = {key: self._rules.add(member(key, value)) for key, value in keys.items()}
        as_last = {rules[key]: self._rules.add(last(key, keys[key])) for key in keys if last}
        extra = rules.pop(any_key, None)
        needed = set(map(literal, required))
        listed = [(rule, key in needed) for key, rule in rules.items()]
        return self._rules.any_order(listed, separator, extra, as_last=as_last)

    def _any_text(self, tags: Tags, may_be_last: bool) -> str:
        """A value ends at a closing tag that the next argument, or the end of the call, follows."""
        key_start, tail = first_text(tags.open), first_text(self._syntax.tail)
        # While an argument is missing, the first token of the call's end must be refused.
        followers = [key_start, tail if may_be_last else tail[:2]]
        endings = [tags.close + gap + follower for gap in ("", "\n") for follower in followers]
        # A value that quotes a call holds such endings, and only the parser can tell its own.
        starts = self._syntax.starts
        quoting = f"{self._rules.without([*starts, *endings])} ({' | '.join(map(literal, starts))})"
        return self._rules.add(
            f"{self._rules.without(endings)} | {quoting} {self._rules.without([])}"
        )

    def _tagged(self, tags: Tags, key: str, schema: Any, *, may_be_last: bool) -> str:
        padding = literal(tags.padding)
        value = self._narrow(schema)
        body = f"{padding} {value} {padding}" if value else self._any_text(tags, may_be_last)
        return f"{self._pattern(tags.open, key=key)} {body} {literal(tags.close)} {self.space}"

    def _narrow(self, schema: Any) -> str | None:
        """A rule for an unquoted value, or None if any text will do."""
        types = types_of(schema, self._root)
        if types == {"string"}:
            return self._compiler.raw_string(schema)
        if not types or "string" in types:
            return None
        words = [PYTHON_WORDS[name] for name in sorted(types) if name in PYTHON_WORDS]
        return self._rules.add(" | ".join([self._compiler.value(schema), *words]))

    def _children(self, syntax: Elements, schema: Any, depth: int) -> str:
        return self._members(schema, lambda key, value: self._element(syntax, key, value, depth))

    def _element(self, syntax: Elements, key: str, schema: Any, depth: int) -> str:
        types = types_of(schema, self._root) - {"null"}
        if types == {"array"} and depth < ELEMENT_DEPTH:
            item = items_of(schema, self._root, 0)
            value = f"({self._element(syntax, literal('item'), item, depth + 1)})*"
        elif types == {"object"} and depth < ELEMENT_DEPTH:
            value = self._children(syntax, schema, depth + 1)
        elif not types or types & {"array", "object"}:
            value = self._rules.without([self._syntax.tail])
        else:
            value = self._narrow(schema) or self._rules.without([syntax.prefix])
        opening = literal(syntax.prefix + "<")
        closing = literal(syntax.prefix + "</")
        return f'{opening} {key} ">" {value} {closing} {key} ">"'
