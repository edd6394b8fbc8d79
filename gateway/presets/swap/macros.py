"""llama-swap's `${name}` macros."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from gateway.presets.model import PresetError
from gateway.presets.swap.words import without_comments

MAX_DEPTH = 64
MAX_TEXT = 4 * 1024 * 1024
VARIABLE = re.compile(r"\$\{env\.([A-Za-z_]\w*)\}")
_MACRO = re.compile(r"\$\{([\w-]+)\}")


class Bare(str):
    """Text that had no quotes, which in a request parameter may be a number or a boolean."""


@dataclass
class Budget:
    """Shared by a file's models, so that many small expansions cannot add up either."""

    left: int = MAX_TEXT

    def spend(self, size: int) -> None:
        self.left -= size
        if self.left < 0:
            raise PresetError(
                f"the macros expand to more than {MAX_TEXT >> 20} MiB; "
                "look for ones that repeat others"
            )


class Macros:
    """Leaves `${PORT}`, `${PID}` and `${env.NAME}`, whose values belong to the running server."""

    def __init__(self, defined: Mapping[str, Any], budget: Budget) -> None:
        self._defined, self._budget = defined, budget
        self._done: dict[str, str] = {"PORT": "${PORT}", "PID": "${PID}"}

    def expand(self, value: Any, within: tuple[str, ...] = ()) -> Any:
        if isinstance(value, dict):
            return {self.expand(key): self.expand(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.expand(item) for item in value]
        if not isinstance(value, str):
            return value
        if whole := _MACRO.fullmatch(value):
            return self._value(whole[1], within)  # It keeps the macro's type.
        return type(value)(_MACRO.sub(lambda match: self._value(match[1], within), value))

    def _value(self, name: str, within: tuple[str, ...]) -> str:
        if name in within:
            raise PresetError(f"macros go in a circle: {' -> '.join([*within, name])}")
        if len(within) > MAX_DEPTH:
            raise PresetError(f"macros are nested more than {MAX_DEPTH} deep")
        if name not in self._done:
            if not isinstance(text := self._defined.get(name), str):
                raise ValueError(f"the macro {name} is not defined as text or a number")
            self._done[name] = self.expand(
                without_comments(text) if "\n" in text else text, (*within, name)
            )
        self._budget.spend(len(self._done[name]) + 16)
        return self._done[name]


def from_environment(text: str) -> str:
    return VARIABLE.sub(lambda match: os.environ.get(match[1], ""), text)
