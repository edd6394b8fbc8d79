"""Reads one call in any family's syntax, and writes its arguments as JSON."""

import json
import re
from collections.abc import Mapping
from typing import Any, Protocol

from gateway.chat.surrogates import without_lone_surrogates
from gateway.dialects.rendered.parse.literals import MAX_DEPTH, LiteralReader, escape
from gateway.dialects.rendered.parse.scanner import Malformed, Reader, Scanner, discard, markers
from gateway.dialects.rendered.parse.tagged import TaggedValues
from gateway.dialects.rendered.parse.typed import as_literal, member_schema, unquoted_as_json
from gateway.families.syntax import Calls, Elements, Envelope, Literals, Tags, first_text, pieces
from gateway.schemas.shape import items_of, members_of, types_of

MAX_FIELD = 256
WORD = re.compile(r"[\w-]*")
FIELD_RUNS = {"header": re.compile(r"[^{]*")}
STRING = frozenset({"string"})
ARGUMENT_KEYS = ("arguments", "parameters")


class CallSink(Protocol):
    def begin(self, name: str) -> None: ...

    def write(self, json_piece: str) -> None: ...

    def repair(self, kind: str) -> None: ...


class CallReader:
    """Reads a call into a sink, and raises `Malformed` where the text leaves the syntax."""

    def __init__(
        self, scan: Scanner, syntax: Calls, tools: Mapping[str, Any], sink: CallSink
    ) -> None:
        self._scan = scan
        self._syntax = syntax
        self._tools = tools
        self._sink = sink
        self._name_run = re.compile(rf"[\w.\-{re.escape(''.join(set(''.join(tools))))}]*")
        self._root: Any = True
        self._given: set[str] = set()

    def read(self, bare: bool = False) -> Reader[bool]:
        """Read a call, and say whether its closing marker came. A bare one must name a tool."""
        arguments = self._syntax.arguments
        if isinstance(arguments, Envelope):
            yield from self._envelope(arguments, bare)
        else:
            name = (yield from self.pattern(self._syntax.head))["name"]
            if bare and name not in self._tools:
                raise Malformed
            self._begin(name)
            if isinstance(arguments, Literals):
                yield from self._literal(arguments.notation)
            elif isinstance(arguments, Tags):
                yield from self._tags(arguments)
            else:
                yield from self._elements(arguments, self._root, self._syntax.tail, 0)
        return (yield from self.optional(self._syntax.tail))

    def pattern(self, pattern: str) -> Reader[dict[str, str]]:
        fields, parts = {}, pieces(pattern)
        for index, (kind, value) in enumerate(parts):
            if kind == "text":
                yield from self._scan.need(value)
            elif kind == "space":
                yield from self._scan.space()
            elif value == "name":
                fields[value] = yield from self._name()
            elif value == "key":
                run = _up_to(parts[index + 1].value[0])
                fields[value] = yield from self._scan.run(run, MAX_FIELD)
            else:
                fields[value] = yield from self._scan.run(FIELD_RUNS.get(value, WORD), MAX_FIELD)
        return fields

    def optional(self, pattern: str) -> Reader[bool]:
        """Take the pattern if it comes next, or as much of it as the end of the text leaves."""
        start = self._scan.offset
        self._scan.starved = False
        try:
            yield from self.pattern(pattern)
        except Malformed:
            self._scan.go_to(self._scan.size if self._scan.starved else start)
            return False
        return True

    def _name(self) -> Reader[str]:
        start = self._scan.offset
        name = yield from self._scan.run(self._name_run, MAX_FIELD)
        if name not in self._tools:
            # A tool's name may hold a character that the syntax also puts after it.
            known = [
                tool
                for tool in self._tools
                if name.startswith(tool) and not re.match(r"[\w.-]", name[len(tool) :])
            ]
            name = max(known, key=len, default=name)
            self._scan.go_to(start + len(name))
        if not name.strip(". "):
            raise Malformed
        unqualified = name.rpartition(".")[2]
        if name not in self._tools and unqualified in self._tools:
            self._sink.repair("tool_namespace")
            return unqualified
        return name

    def _begin(self, name: str) -> None:
        self._root = self._tools.get(name, True)
        self._given = set()
        self._sink.begin(name)

    def _literal(self, notation: str) -> Reader[None]:
        opener, closer = "()" if notation == "python" else "{}"
        yield from self._scan.space()
        yield from self._scan.need(opener)
        reader = LiteralReader(self._scan, notation, first_text(self._syntax.tail))
        yield from reader.members(self._sink.write, closer)
        if reader.left_open:
            self._sink.repair("unclosed_value")

    def _envelope(self, envelope: Envelope, bare: bool) -> Reader[None]:
        reader = LiteralReader(self._scan)
        name = ""
        early: list[str] = []  # arguments that come before the name
        first = True
        written = False
        yield from self._scan.need("{")
        while (yield from reader.more("}", first)):
            key = yield from reader.key()
            first = False
            if key == envelope.name_key and not name:
                name = yield from reader.string()
                if bare and name not in self._tools:
                    raise Malformed
                if not bare:
                    self._begin(name)
            elif key in ARGUMENT_KEYS and name and not written:
                if bare:
                    self._begin(name)
                yield from self._envelope_arguments(reader)
                written = True
            elif key in ARGUMENT_KEYS:
                yield from reader.value(early.append)
            elif bare and key != "type" and not written:
                raise Malformed
            else:
                yield from reader.value(discard)
        if not name or (bare and not written and not early):
            raise Malformed
        if not written:
            if bare:
                self._begin(name)
            self._write_object("".join(early) or "{}")

    def _envelope_arguments(self, reader: LiteralReader) -> Reader[None]:
        yield from self._scan.space()
        if (yield from self._scan.take("{")):
            yield from reader.members(self._sink.write, "}")
        else:
            parts: list[str] = []
            yield from reader.value(parts.append)
            self._write_object("".join(parts))

    def _write_object(self, literal: str) -> None:
        """Arguments that came as null, or as JSON inside a string, are still an object."""
        literal = without_lone_surrogates(literal)
        text: str | None = literal
        if literal == "null":
            text = "{}"
        elif literal[0] == '"':
            text = as_literal(json.loads(literal) or "{}")
        if not text or text[0] != "{":
            raise Malformed
        self._sink.write(text[:-1])
        self._sink.write("}")

    def _tags(self, tags: Tags) -> Reader[None]:
        write, separator = self._sink.write, ""
        values = TaggedValues(self._scan, self._syntax, tags, self._tools, self.pattern)
        write("{")
        while True:
            yield from self._scan.space()
            if (yield from self._scan.sees(first_text(self._syntax.tail), self._syntax.close)):
                break
            fields = yield from self.pattern(tags.open)
            write(f'{separator}"{escape(fields["key"])}": ')
            separator = ", "
            self._given.add(fields["key"])
            types = types_of(member_schema(self._root, self._root, fields["key"]), self._root)
            said_string = fields.get("quoted") == "true" or fields.get("type") == "string"
            if types == STRING or (said_string and (not types or "string" in types)):
                write('"')
                closed = yield from values.read(lambda text: write(escape(text)), self._is_new_key)
                write('"')
            else:
                parts: list[str] = []
                closed = yield from values.read(parts.append, self._is_new_key)
                write(unquoted_as_json("".join(parts), types))
            if not closed:
                self._sink.repair("unclosed_value")
        write("}")

    def _is_new_key(self, key: str) -> bool:
        """Whether the tool takes this argument, and the call has not given it."""
        declared, _, others = members_of(self._root, self._root)
        return key not in self._given and (key in declared or (not declared and others is not None))

    def _elements(self, syntax: Elements, schema: Any, closer: str, depth: int) -> Reader[None]:
        """The children of an element, up to its closing tag."""
        scan, write = self._scan, self._sink.write
        if depth > MAX_DEPTH:
            raise Malformed
        is_list = False
        if depth > 0 and self._may_be_list(schema):
            is_list = bool((yield from scan.sees(f"{syntax.prefix}<item>")))
        write("[" if is_list else "{")
        count = 0
        yield from scan.space()
        while not (yield from scan.sees(closer)):
            key = (yield from self.pattern(syntax.prefix + "<{key}>"))["key"]
            separator = ", " if count else ""
            if is_list:
                write(separator)
                child = items_of(schema, self._root, count)
            else:
                write(f'{separator}"{escape(key)}": ')
                child = member_schema(schema, self._root, key)
            yield from self._element_value(syntax, child, f"{syntax.prefix}</{key}>", depth)
            yield from scan.space()
            count += 1
        write("]" if is_list else "}")

    def _may_be_list(self, schema: Any) -> bool:
        if types := types_of(schema, self._root):
            return "array" in types
        properties, _, _ = members_of(schema, self._root)
        return "item" not in properties

    def _element_value(
        self, syntax: Elements, schema: Any, closer: str, depth: int
    ) -> Reader[None]:
        scan, write = self._scan, self._sink.write
        types = types_of(schema, self._root)
        parts: list[str] = []
        if types == STRING:
            write('"')
            if not (yield from scan.until(markers(closer), lambda text: write(escape(text)))):
                raise Malformed
            write('"')
        elif (yield from scan.sees(f"{syntax.prefix}<", closer)) == f"{syntax.prefix}<":
            yield from self._elements(syntax, schema, closer, depth + 1)
            yield from scan.need(closer)
        else:
            yield from scan.until(markers(closer), parts.append)
            write(unquoted_as_json("".join(parts) or _empty_value(types), types))


def _empty_value(types: frozenset[str]) -> str:
    """What an element with nothing in it stands for."""
    if "string" in types:
        return ""
    if "array" in types:
        return "[]"
    if "object" in types:
        return "{}"
    return ""


def _up_to(character: str) -> re.Pattern[str]:
    return re.compile(rf"[^\n{re.escape(character)}]*")
