"""Writes presets as YAML that the loader reads back with the same meaning."""

import os
import re
from typing import Any

import yaml

from gateway.presets.swap.macros import VARIABLE


def preset_file(presets: dict[str, dict[str, Any]]) -> str:
    models = {
        str(name): {key: _top(value) for key, value in keys.items()}
        for name, keys in presets.items()
    }
    return yaml.safe_dump({"models": models}, sort_keys=False, allow_unicode=True, width=1 << 20)


def _top(value: Any) -> Any:
    """A key's own value is read as text, so it needs no quotes to stay what it is."""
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
