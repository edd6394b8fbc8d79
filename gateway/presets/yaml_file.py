"""Reads a YAML preset file into the same sections as an INI file.

It works on YAML's nodes, which keep their lines and their text: `reasoning: off` and a model
named `3.10` stay as they were typed.
"""

import copy
import os
import re
from collections.abc import Iterator
from typing import Any

import yaml
from yaml import MappingNode, Node, ScalarNode, SequenceNode

from gateway.presets.document import SHARED, Entry, Section, is_unicode
from gateway.presets.model import PresetError

MAX_NODES = 200_000
MAX_DEPTH = 64
MAX_TEXT = 32 * 1024 * 1024

_OF_LLAMA_SWAP = re.compile(
    "macros|groups|hooks|peers|healthCheckTimeout|startPort|logLevel|apiKeys|globalTTL|"
    "proxy|ttl|aliases|name|cmdStop|checkEndpoint|useModelName|filters|concurrencyLimit"
)
_COMMAND_KEYS = ("cmd", "cmd-stop")
_PLACEHOLDER = re.compile(r"(?<!\$)\$\{(PORT|PID)\}")
_VARIABLE = re.compile(r"\$(\$)(?=\{)|\$\{([A-Za-z_]\w*)(?::-([^{}]*))?\}")
NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,30})(\.[0-9]+)?([eE][-+]?[0-9]{1,2})?")
_WORDS = {"true": True, "false": False, "null": None, "~": None, "": None}
_OLD_BOOLEANS = {"on": True, "yes": True, "off": False, "no": False}
_HINTS = {
    r"(?m)^ *\*:": 'write "*" with its quotes',
    "```": "remove the ``` lines around the text",
    "\t": "indent with spaces, not tabs",
    "\xa0": "replace the no-break space near here with a plain one",
}
_MERGE = "tag:yaml.org,2002:merge"
_NULL = "tag:yaml.org,2002:null"


def read_yaml(text: str, file: str) -> list[Section]:
    root = compose(text, file)
    if root is None or root.tag == _NULL:
        return []
    if not isinstance(root, MappingNode):
        raise PresetError(
            "expected a mapping with `models:`; an INI file needs the ending .ini",
            file,
            _line(root),
        )
    sections = []
    for key, node in root.value:
        name = _name(key, file)
        if name == "models" and isinstance(node, MappingNode):
            sections += [
                _section(_name(model, file), model, body, file) for model, body in node.value
            ]
        elif name == "models" and node.tag != _NULL:
            raise PresetError(
                "`models` maps each model's name to its keys; it is not a list", file, _line(key)
            )
        elif name not in ("models", "version", "$schema") and not name.startswith("x-"):
            sections.append(_section(SHARED if name == "defaults" else name, key, node, file))
    _refuse_llama_swap(sections, file)
    return sections


def _refuse_llama_swap(sections: list[Section], file: str) -> None:
    """Both formats have `cmd`, so a file counts as llama-swap's only with one of its keys too."""
    keys = [(entry.key, entry.line) for section in sections for entry in section.entries]
    if any(key == "cmd" for key, _ in keys):
        for key, line in [*((section.name, section.line) for section in sections), *keys]:
            if _OF_LLAMA_SWAP.fullmatch(key):
                fix = f"convert the file with `llama-gateway import {file}`"
                raise PresetError(f"`{key}` belongs to llama-swap's format; {fix}", file, line)


def compose(text: str, file: str) -> Node | None:
    if not is_unicode(text):
        line = next(
            number for number, line in enumerate(text.split("\n"), 1) if not is_unicode(line)
        )
        raise PresetError("this line is not UTF-8; save the file as UTF-8", file, line)
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    try:
        _check_depth(yaml.parse(text, loader), file)
        root: Node | None = yaml.compose(text, loader)
    except yaml.MarkedYAMLError as error:
        # Not str(error), which quotes the line: it may hold a key.
        mark = error.problem_mark
        nearby = "\n".join(text.split("\n")[max(mark.line - 1, 0) : mark.line + 1]) if mark else ""
        hint = next(
            (f"; {fix}" for pattern, fix in _HINTS.items() if re.search(pattern, nearby)), ""
        )
        cause = ", ".join(filter(None, (error.context, error.problem)))
        raise PresetError(
            f"not valid YAML: {cause}{hint}", file, mark.line + 1 if mark else None
        ) from None
    except yaml.YAMLError:
        raise PresetError("not valid YAML: the file holds a control character", file) from None
    if root is not None:
        _check_size(root, file)
    return root


def _check_depth(events: Iterator[Any], file: str) -> None:
    """Runs before composing, because the C composer recurses without a limit."""
    depth = 0
    for event in events:
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(
            event, yaml.CollectionEndEvent
        )
        if depth > MAX_DEPTH:
            raise PresetError(
                f"nested more than {MAX_DEPTH} levels deep", file, event.start_mark.line + 1
            )


def _check_size(root: Node, file: str) -> None:
    """Counts the document as its aliases expand it."""
    stack, nodes, text = [(root, 0)], 0, 0
    while stack:
        node, depth = stack.pop()
        if isinstance(node, ScalarNode):
            text += len(node.value)
        else:
            children = (
                node.value
                if isinstance(node, SequenceNode)
                else [n for pair in node.value for n in pair]
            )
            nodes += len(children)
            stack += [(child, depth + 1) for child in children]
        if nodes > MAX_NODES or depth > MAX_DEPTH or text > MAX_TEXT:
            limits = f"{MAX_NODES} values, {MAX_DEPTH} levels or {MAX_TEXT >> 20} MiB"
            raise PresetError(
                f"with its aliases expanded the file exceeds {limits}; use `extends`",
                file,
                _line(node),
            )


def _line(node: Node) -> int:
    return int(node.start_mark.line) + 1


def _name(node: Node, file: str | None) -> str:
    if not isinstance(node, ScalarNode) or not node.value.strip():
        raise PresetError("a key must be a plain name", file, _line(node))
    return str(node.value).strip()


def _section(name: str, key: Node, body: Node, file: str) -> Section:
    section = Section(name, file, _line(key))
    if isinstance(body, MappingNode):
        settings = pairs(body, section)
        for setting, (line, node) in settings.items():
            if setting.replace("_", "-") in _COMMAND_KEYS or (
                setting in ("url", "env") and "cmd" in settings
            ):
                node = _with_placeholders_kept(node)
            value = _expand(node, section) if isinstance(node, ScalarNode) else _data(node, section)
            section.entries.append(Entry(setting, "" if node.tag == _NULL else value, line))
    elif body.tag != _NULL:
        section.report(
            "error",
            f"{name} must be a model with keys under it; shared keys go in `defaults`",
            _line(key),
        )
    return section


def _with_placeholders_kept(node: Node) -> Node:
    """Escapes `${PORT}` and `${PID}`, which are filled in at each start and are not variables."""
    kept = copy.copy(node)
    if isinstance(node, ScalarNode):
        kept.value = _PLACEHOLDER.sub(r"$\g<0>", node.value)
    elif isinstance(node, MappingNode):
        kept.value = [(key, _with_placeholders_kept(value)) for key, value in node.value]
    elif isinstance(node, SequenceNode):
        kept.value = list(map(_with_placeholders_kept, node.value))
    return kept


def pairs(node: MappingNode, section: Section) -> dict[str, tuple[int, Node]]:
    merged: dict[str, tuple[int, Node]] = {}
    own: dict[str, tuple[int, Node]] = {}
    for key, value in node.value:
        if key.tag == _MERGE:
            for source in value.value if isinstance(value, SequenceNode) else [value]:
                if isinstance(source, MappingNode):
                    merged = pairs(source, section) | merged
                else:
                    section.report("error", "`<<` takes a mapping, such as `<<: *base`", _line(key))
            continue
        name = _name(key, section.file)
        if name in own:
            section.report(
                "warning", f"{name} is also set on line {own[name][0]}; this one wins", _line(key)
            )
        own[name] = (_line(key), value)
    return {name: pair for name, pair in merged.items() if name not in own} | own


def _data(node: Node, section: Section) -> Any:
    """A nested value, with JSON's types."""
    if isinstance(node, MappingNode):
        return {name: _data(value, section) for name, (_, value) in pairs(node, section).items()}
    if isinstance(node, SequenceNode):
        return [_data(item, section) for item in node.value]
    assert isinstance(node, ScalarNode)
    text = _expand(node, section)
    if node.style:
        return text
    if number := NUMBER.fullmatch(text):
        return float(text) if number[1] or number[2] else int(text)
    if (meant := _OLD_BOOLEANS.get(text.lower())) is not None:
        message = (
            f"`{text}` is read as {str(meant).lower()}; "
            "write that, or quote it if you mean the word"
        )
        section.report("warning", message, _line(node))
        return meant
    return _WORDS.get(text.lower(), text)


def variables_in(text: str) -> set[str]:
    """The names of the environment variables that a file's text refers to."""
    return {match[2] for match in _VARIABLE.finditer(text) if match[2]}


def _expand(node: ScalarNode, section: Section) -> str:
    def substitute(match: re.Match[str]) -> str:
        dollar, name, default = match.groups()
        if dollar:
            return "$"
        if default is not None:
            return os.environ.get(name) or default
        if name not in os.environ:
            message = f"the variable {name} is not set; export it, or write ${{{name}:-default}}"
            section.report("error", message, _line(node))
        return os.environ.get(name, match[0])

    return _VARIABLE.sub(substitute, node.value)
