"""Reads one call in any family's syntax, and writes its arguments as JSON."""

import json
import re
from collections.abc import Mapping
from typing import Any, Protocol

from gateway.chat.surrogates import without_lone_surrogates
from gateway.dialects.parse.literals import MAX_DEPTH, LiteralReader, escape
from gateway.dialects.parse.scanner import Malformed, Reader, Scanner, Sink, markers
from gateway.dialects.parse.typed import as_literal, member_schema, unquoted_as_json
from gateway.families.syntax import Calls, Elements, Envelope, Literals, Tags, first_text, pieces
from gateway.schemas.shape import items_of, members_of, types_of

MAX_FIELD = 256
WORD = re.compile(r"[\w-]*")
FIELD_RUNS = {"header": re.compile(r"[\w<|> ]*")}
STRING = frozenset({"string"})
ARGUMENT_KEYS = ("arguments", "parameters")


class CallSink(Protocol):
    def begin(self, name: str) -> None: ...

    def write(self, json_piece: str) -> None: ...


class CallReader:
    def __init__(
        self, scan: Scanner, syntax: Calls, tools: Mapping[str, Any], sink: CallSink
    ) -> None:
        self._scan = scan
        self._syntax = syntax
        self._tools = tools
        self._sink = sink
        self._name_run = re.compile(rf"[\w.\-{re.escape(''.join(set(''.join(tools))))}]*")
        self._root: Any = True

    def read(self, bare: bool = False) -> Reader[bool]:
        """Read a call, and say whether its closing marker came."""
        arguments = self._syntax.arguments
        if isinstance(arguments, Envelope):
            yield from self._envelope(arguments, bare)
        else:
            self._begin((yield from self.pattern(self._syntax.head))["name"])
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
            else:
                run = (
                    _up_to(parts[index + 1].value[0])
                    if value == "key"
                    else FIELD_RUNS.get(value, WORD)
                )
                fields[value] = yield from self._scan.run(run, MAX_FIELD)
        return fields

    def optional(self, pattern: str) -> Reader[bool]:
        """Take the pattern if it comes next. What the end of the text leaves of it is taken too."""
        start, self._scan.starved = self._scan.offset, False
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
        return name

    def _begin(self, name: str) -> None:
        self._root = self._tools.get(name, True)
        self._sink.begin(name)

    def _literal(self, notation: str) -> Reader[None]:
        opener, closer = "()" if notation == "python" else "{}"
        yield from self._scan.space()
        yield from self._scan.need(opener)
        yield from LiteralReader(self._scan, notation).members(self._sink.write, closer)

    def _envelope(self, envelope: Envelope, bare: bool) -> Reader[None]:
        reader = LiteralReader(self._scan)
        name, early, first, written = "", list[str](), True, False
        yield from self._scan.need("{")
        while (yield from reader.more("}", first)):
            key, first = (yield from reader.key()), False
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
            elif bare and key != "type" and not written:
                raise Malformed
            else:
                yield from reader.value(early.append if key in ARGUMENT_KEYS else len)
        if not name or (bare and not written):
            raise Malformed
        if not written:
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
        text = (
            as_literal(json.loads(literal) or "{}")
            if literal[0] == '"'
            else "{}"
            if literal == "null"
            else literal
        )
        if not text or text[0] != "{":
            raise Malformed
        self._sink.write(text[:-1])
        self._sink.write("}")

    def _tags(self, tags: Tags) -> Reader[None]:
        write, separator = self._sink.write, ""
        write("{")
        while True:
            yield from self._scan.space()
            if (yield from self._scan.sees(first_text(self._syntax.tail), self._syntax.close)):
                break
            fields = yield from self.pattern(tags.open)
            write(f'{separator}"{escape(fields["key"])}": ')
            separator = ", "
            types = types_of(member_schema(self._root, self._root, fields["key"]), self._root)
            said_string = fields.get("quoted") == "true" or fields.get("type") == "string"
            if types == STRING or (said_string and (not types or "string" in types)):
                write('"')
                yield from self._tagged_value(tags, lambda text: write(escape(text)))
                write('"')
            else:
                parts: list[str] = []
                yield from self._tagged_value(tags, parts.append)
                write(unquoted_as_json("".join(parts), types))
        write("}")

    def _tagged_value(self, tags: Tags, sink: Sink) -> Reader[None]:
        """A closing tag ends the value only if the call goes on after it, so a value may contain that tag."""
        scan = self._scan
        if tags.padding and not (yield from scan.sees(tags.padding + tags.close)):
            yield from scan.take(tags.padding)
        while closer := (
            yield from scan.until(markers(tags.padding + tags.close, tags.close), sink)
        ):
            end = scan.offset
            yield from scan.space()
            if (
                yield from scan.sees(
                    first_text(tags.open), first_text(self._syntax.tail), self._syntax.close
                )
            ):
                return
            scan.go_to(end)
            sink(closer)
        raise Malformed

    def _elements(self, syntax: Elements, schema: Any, closer: str, depth: int) -> Reader[None]:
        """The children of an element, up to its closing tag."""
        scan, write = self._scan, self._sink.write
        if depth > MAX_DEPTH:
            raise Malformed
        types = types_of(schema, self._root)
        listed = "array" in types or (not types and "item" not in members_of(schema, self._root)[0])
        is_list = bool(depth and listed and (yield from scan.sees(f"{syntax.prefix}<item>")))
        write("[" if is_list else "{")
        count = 0
        yield from scan.space()
        while not (yield from scan.sees(closer)):
            key = (yield from self.pattern(syntax.prefix + "<{key}>"))["key"]
            write((", " if count else "") + ("" if is_list else f'"{escape(key)}": '))
            child = (
                items_of(schema, self._root, count)
                if is_list
                else member_schema(schema, self._root, key)
            )
            yield from self._element_value(syntax, child, f"{syntax.prefix}</{key}>", depth)
            yield from scan.space()
            count += 1
        write("]" if is_list else "}")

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
            empty = (
                ""
                if "string" in types
                else "[]"
                if "array" in types
                else "{}"
                if "object" in types
                else ""
            )
            write(unquoted_as_json("".join(parts) or empty, types))


def _up_to(character: str) -> re.Pattern[str]:
    return re.compile(rf"[^\n{re.escape(character)}]*")
