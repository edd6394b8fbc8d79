"""Reads llama.cpp's INI grammar, and the slips that people make in it."""

import json
import re

from gateway.presets.document import Entry, Section, is_unicode

UNNAMED = "default"

_HEADER = re.compile(r"\[([^\]]*)\]\s*(?:[;#].*)?")
_PAIR = re.compile(r"(-{0,2}[A-Za-z_][\w.-]*)\s*(?:=(.*)|[;#].*)?")
_QUOTED = re.compile(r"""(?:"((?:[^"\\]|\\.)*\\?)"|'([^']*)'|“([^”]*)”)\s*(?:[;#].*)?""")
_COMMENT = re.compile(r"[;#]")
_COMMENT_AFTER_LIST = re.compile(r"#|(?<!\S);")


def read_ini(text: str, file: str) -> list[Section]:
    """The sections in order. The first holds the keys before any header, and has no line."""
    sections = [Section(UNNAMED, file)]
    for number, line in enumerate((raw.strip() for raw in text.split("\n")), 1):
        if not line or line[0] in ";#":
            continue
        if line[0] == "[":
            sections.append(_header(line, file, number))
        elif pair := _PAIR.fullmatch(line):
            value = (
                None if pair[2] is None else _value(pair[1], pair[2].strip(), sections[-1], number)
            )
            sections[-1].entries.append(Entry(pair[1], value, number))
        else:
            # The line is not quoted back: it may hold a key.
            sections[-1].report(
                "error", "expected `key = value`, `[name]` or a `;` comment on this line", number
            )
    return sections


def _header(line: str, file: str, number: int) -> Section:
    header = _HEADER.fullmatch(line)
    # A broken header still opens a section, so that its keys do not land in the one above.
    name = line[1:].partition("]")[0].strip() or UNNAMED
    section = Section(name.encode(errors="replace").decode(), file, number)
    if header is None:
        section.report("error", "a section header is `[name]`, alone on its line", number)
    if not is_unicode(name):
        section.report("error", "this name is not UTF-8; save the file as UTF-8", number)
    return section


def _value(key: str, text: str, section: Section, line: int) -> str:
    if quoted := _QUOTED.fullmatch(text):
        if quoted[1] is not None:
            return quoted[1].replace('\\"', '"')
        return quoted[2] or quoted[3] or ""
    start = _json_end(text)
    comment = (_COMMENT_AFTER_LIST if key.lstrip("-").lower() == "samplers" else _COMMENT).search(
        text, start
    )
    if comment is None:
        return text
    value = text[: comment.start()]
    if not start and value[-1:].strip() and not value.replace(".", "").isdigit():
        section.report(
            "warning",
            f"`{comment[0]}` ends the value of {key}; quote the value to keep the rest",
            line,
        )
    return value.rstrip()


def _json_end(text: str) -> int:
    try:
        return json.JSONDecoder().raw_decode(text)[1] if text.startswith(("{", "[")) else 0
    except (ValueError, RecursionError):
        return 0
