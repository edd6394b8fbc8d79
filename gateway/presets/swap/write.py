"""Writes presets as YAML that the loader reads back with the same meaning."""

import os
import re
from typing import Any

import yaml

from gateway.presets.swap.macros import VARIABLE


class _Dumper(yaml.SafeDumper):
    """Writes text of several lines as a block."""

    def represent_str(self, data: str) -> yaml.ScalarNode:
        return self.represent_scalar("tag:yaml.org,2002:str", data, "|" if "\n" in data else None)


_Dumper.add_representer(str, _Dumper.represent_str)


def preset_file(presets: dict[str, dict[str, Any]]) -> str:
    models = {
        str(name): {key: _top(key, value) for key, value in keys.items()}
        for name, keys in presets.items()
    }
    return yaml.dump(
        {"models": models}, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1 << 20
    )


def _top(key: str, value: Any) -> Any:
    """A key's own value is read as text, so it needs no quotes to stay what it is."""
    if key in ("cmd", "cmd-stop", "url"):
        return re.sub(r"\$(\$\{(?:PORT|PID)\})", r"\1", _nested(value))
    if value in ("true", "false"):
        return bool(value == "true")
    if isinstance(value, str) and re.fullmatch(r"-?[0-9]{1,18}(\.[0-9]{1,18})?", value):
        number = float(value) if "." in value else int(value)
        return number if str(number) == value and "e" not in str(number) else str(value)
    return _nested(value)


def _nested(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): _nested(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_nested(item) for item in value]
    return (
        re.sub(rf"{VARIABLE.pattern}|\$\{{", _reference, str(value))
        if isinstance(value, str)
        else value
    )


def _reference(match: re.Match[str]) -> str:
    if not match[1]:
        return "$${"
    # An unset variable with no default is an error in a preset file.
    return f"${{{match[1]}}}" if match[1] in os.environ else f"${{{match[1]}:-}}"
