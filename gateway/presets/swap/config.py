"""Reads a llama-swap file as plain data, with every scalar as it was typed."""

import re
from pathlib import Path
from typing import Any

from yaml import MappingNode, Node, SequenceNode

from gateway.presets.document import Section, read_text
from gateway.presets.model import PresetError
from gateway.presets.swap.macros import Bare
from gateway.presets.yaml_file import compose, pairs

_MODELFILE = re.compile(r"(?im)^[ \t]*FROM[ \t]+[^\s:=]")
_LLAMA_SWAP = re.compile(r"""(?m)^\W*(models|peers)["']?[ \t]*:""")


def read_config(path: Path) -> tuple[dict[str, Any], list[str]]:
    """The file's data, and what is doubtful in its YAML."""
    section = Section("", str(path))
    source = read_text(path)
    if _MODELFILE.search(source) and not _LLAMA_SWAP.search(source):
        raise PresetError(
            "this is an Ollama Modelfile, and `import` reads llama-swap files. Run "
            "`ollama create NAME` on it; `llama-gateway serve` then finds the model in Ollama's "
            "store, with its system prompt and parameters",
            str(path),
        )
    root = compose(source, str(path))
    config = _data(root, section) if root else None
    if not isinstance(config, dict) or not mapping(config.get("models") or config.get("peers")):
        raise PresetError(
            "expected a llama-swap file, with models by name under `models:`", str(path)
        )
    return config, [f"line {problem.line}: {problem.message}" for problem in section.problems]


def _data(node: Node, section: Section) -> Any:
    if isinstance(node, MappingNode):
        return {name: _data(value, section) for name, (_, value) in pairs(node, section).items()}
    if isinstance(node, SequenceNode):
        return [_data(item, section) for item in node.value]
    if node.tag.endswith(":null"):
        return ""
    return node.value if getattr(node, "style", None) else Bare(node.value)


def mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def text(value: Any) -> str:
    return str(value) if isinstance(value, str) else ""


def alias_names(value: Any) -> list[str]:
    """Each is a name, or a mapping with the name as its `id`."""
    entries = value if isinstance(value, list) else [value]
    return texts([mapping(entry).get("id", entry) for entry in entries])


def texts(value: Any) -> list[str]:
    return [
        str(item)
        for item in (value if isinstance(value, list) else [value])
        if isinstance(item, str) and item
    ]
