"""One preset in the making. It takes only what the loader accepts, and notes the rest."""

import json
import os
from dataclasses import dataclass, field
from typing import Any

from backends.programs.flags import known_flags
from backends.spec import PORT
from gateway.presets.document import Entry, Section
from gateway.presets.keys import FORCE, KEYS, REQUEST_KEYS
from gateway.presets.layer import interpret
from gateway.presets.sources import REPEATABLE
from gateway.presets.swap.macros import VARIABLE, Bare, from_environment
from gateway.presets.values import json_object
from gateway.presets.yaml_file import NUMBER

KWARGS = "chat-template-kwargs"
_PARAMETERS = {
    key.target[1]: key.name for key in reversed(REQUEST_KEYS) if key.target[0] == "field"
} | {
    **dict.fromkeys(("max_tokens", "max_completion_tokens", "n_predict"), "n-predict"),
    **dict.fromkeys(("thinking_budget_tokens", "reasoning_budget"), "reasoning-budget"),
    "reasoning_effort": "reasoning-effort",
    "chat_template_kwargs": KWARGS,
}
_WITH_PORT = ("cmd-stop", "url", "env")
_BOOLEANS = {"true": True, "on": True, "yes": True, "false": False, "off": False, "no": False}


@dataclass
class PresetBuilder:
    """Owns one preset's keys, and adds to the notes on what could not become a key."""

    notes: list[str] = field(default_factory=list)
    keys: dict[str, Any] = field(default_factory=dict)
    flag_aliases: list[str] = field(default_factory=list)
    """The names from `--alias`, which are assigned once every model is known."""
    container: str = ""
    """The name of the container that its command runs."""

    def set(self, key: str, value: Any) -> None:
        if PORT in str(value) and key != "cmd" and not ("cmd" in self.keys and key in _WITH_PORT):
            self.notes.append(f"{key}: it uses ${{PORT}}, and the gateway chooses ports itself")
            return
        for name in VARIABLE.findall(str(value)):
            if name not in os.environ:
                self.notes.append(
                    f"{key}: the variable {name} is not set; export it before serving"
                )
        if errors := _errors(key, value):
            self.notes += errors
        elif key == KWARGS and value and not _has_variable(value):
            earlier = self.keys.get(key)
            self.keys[key] = (earlier if isinstance(earlier, dict) else {}) | json_object(value)
        else:
            self.keys[key] = value

    def require(self, key: str, value: Any) -> None:
        """Like `set`, but a bad value raises ValueError, which leaves the model out."""
        self.set(key, value)
        if key not in self.keys:
            raise ValueError(self.notes[-1])

    def force(self, parameters: list[str]) -> None:
        for name in parameters:
            key = _PARAMETERS.get(name, name)
            if _errors(FORCE.name, key):
                self.notes.append(f"the parameter {name} cannot be forced, so a client's applies")
            else:
                self.keys[FORCE.name] = list(dict.fromkeys([*self.keys.get(FORCE.name, []), key]))

    def add(self, key: str, value: str) -> None:
        """Like `set`, but a repeatable flag such as `--lora` keeps its earlier values."""
        if key not in REPEATABLE or key not in self.keys:
            self.set(key, value)
        elif key not in KEYS:
            self.set(key, f"{self.keys[key]},{value}")
        elif isinstance(self.keys[key], list):
            self.set(key, [*self.keys[key], value])
        else:
            self.set(key, [self.keys[key], value])

    def set_parameters(self, parameters: dict[str, Any]) -> None:
        for name, value in parameters.items():
            if key := _PARAMETERS.get(name.removesuffix("?")):
                self.set(key, str(value) if isinstance(value, str) else _typed(value))
                if key in self.keys and not name.endswith("?"):
                    self.force([name])
            else:
                self.notes.append(f"the parameter {name} has no preset key")


def _errors(key: str, value: Any) -> list[str]:
    """What the loader would say against this value."""
    expanded = from_environment(value) if isinstance(value, str) else value
    section = Section("", entries=[Entry(key, expanded)])
    interpret(section, known_flags(), "warning")
    return [problem.message for problem in section.problems if problem.severity == "error"]


def _has_variable(value: Any) -> bool:
    return isinstance(value, str) and VARIABLE.search(value) is not None


def _typed(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): _typed(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_typed(item) for item in value]
    if not isinstance(value, Bare):
        return value
    if NUMBER.fullmatch(value):
        return json.loads(value)
    return _BOOLEANS.get(value.lower(), str(value))
