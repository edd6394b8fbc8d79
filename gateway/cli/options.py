"""Flags made from the settings, so that each setting is declared once."""

from collections.abc import Callable
from typing import Any, TypeVar, get_origin

import click
from pydantic import ValidationError

from gateway.settings import ENV_PREFIX, WITHOUT_FLAG, Settings

F = TypeVar("F", bound=Callable[..., Any])
SHORT_FLAGS = {"verbose": ["-v"], "model": ["-m"], "hf_repo": ["-hf"]}
MODEL_SETTINGS = ("models_preset", "models_dir", "discover")


def setting_options(*names: str) -> Callable[[F], F]:
    """Add a flag for each named setting, or for all of them."""

    def decorate(command: F) -> F:
        flagged = [name for name in Settings.model_fields if name not in WITHOUT_FLAG]
        for name in reversed(names or flagged):
            field, flag = Settings.model_fields[name], _flag(name)
            switch = field.annotation in (bool, bool | None)
            has_default = field.default and not field.default_factory
            shown = f" [default: {field.default}]" if has_default else ""
            command = click.option(
                f"{flag}/--no-{flag[2:]}" if switch and field.default is not False else flag,
                *SHORT_FLAGS.get(name, []),
                is_flag=switch or None,
                default=None,
                multiple=get_origin(field.annotation) is list,
                metavar=None if switch else name.rpartition("_")[2].upper(),
                help=f"{field.description}{shown}",
            )(command)
        return command

    return decorate


def read_settings(flags: dict[str, Any]) -> Settings:
    """Flags beat variables."""
    try:
        return Settings(**{name: value for name, value in flags.items() if value not in (None, ())})
    except ValidationError as invalid:
        faults = {str(fault["loc"][0]): fault["msg"] for fault in invalid.errors()}
        lines = [
            f"{_flag(name)} or {ENV_PREFIX}{name.upper()}: {message}"
            for name, message in faults.items()
        ]
        raise click.UsageError("\n".join(lines)) from None


def as_flags(flags: dict[str, Any]) -> list[str]:
    """The words that give another command the same switches and single values."""
    switches = {True: "--{}", False: "--no-{}"}
    return [
        switches.get(value, "--{}={}").format(_flag(name)[2:], value)
        for name, value in flags.items()
        if value is not None
    ]


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")
