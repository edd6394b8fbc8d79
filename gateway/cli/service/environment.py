"""The variables that make a service behave as `serve` would in this shell."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

import click
from pydantic import SecretStr

from gateway.presets.yaml_file import variables_in
from gateway.settings import ENV_PREFIX, Settings

# A service inherits nothing from the shell. These say where programs, models and folders are,
# which GPUs to use and how to reach the network.
_CARRIED = re.compile(
    r"PATH|LD_LIBRARY_PATH|PYTHONPATH|XDG_(CACHE|STATE)_HOME|OLLAMA_MODELS"
    r"|(LLAMA(?!_GATEWAY_)|HF|HUGGINGFACE|GGML|CUDA|HIP|ROCR|HSA|VK|OMP|MKL)_\w+"
    r"|SSL_CERT_(FILE|DIR)|(?i:(HTTPS?|ALL|NO)_PROXY)",
    re.ASCII,
)


def service_environment(settings: Settings) -> dict[str, str]:
    in_presets = set[str]()
    if preset := settings.models_preset:
        in_presets = variables_in(preset.expanduser().read_text(errors="replace"))
    variables = {
        name: value
        for name, value in os.environ.items()
        if _CARRIED.fullmatch(name) or name in in_presets
    }
    for name in settings.model_fields_set:
        variable = Settings.model_fields[name].validation_alias or ENV_PREFIX + name.upper()
        variables[str(variable)] = _text(getattr(settings, name))
    return dict(sorted(variables.items()))


def environment_text(variables: Mapping[str, str]) -> str:
    lines = ["# After an edit, run `systemctl --user restart llama-gateway`."]
    for name, value in variables.items():
        if re.search("[\ud800-\udfff]", value):
            raise click.ClickException(f"systemd takes only UTF-8; change or unset {name}")
        escaped = re.sub(r'["\\$`]', r"\\\g<0>", value)
        lines.append(f'{name}="{escaped}"')
    return "\n".join(lines) + "\n"


def _text(value: object) -> str:
    match value:
        case list():
            return ",".join(map(_text, value))
        case SecretStr():
            return value.get_secret_value()
        case Path():
            return str(value.expanduser().absolute())
        case _:
            return str(value)
