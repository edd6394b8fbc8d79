"""Settings as shell lines and as TOML, in which any text stays text."""

import json
import shlex
from collections.abc import Mapping

from gateway.cli.agents.target import KEY, NO_KEY


def exports(variables: Mapping[str, object], key_variable: str) -> str:
    """Shell lines that set the variables, and `key_variable` to the key that the shell has."""
    lines = [f"export {name}={shlex.quote(str(value))}" for name, value in variables.items()]
    return "\n".join([*lines, f'export {key_variable}="${{{KEY}:-{NO_KEY}}}"'])


def toml(value: object) -> str:
    """A text, a number or a table with plain keys, on one line."""
    if isinstance(value, Mapping):
        return "{ " + ", ".join(toml_lines(value)) + " }"
    # TOML reads JSON's escapes, except for surrogate pairs.
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def toml_lines(table: Mapping[str, object]) -> list[str]:
    return [f"{name} = {toml(value)}" for name, value in table.items()]
