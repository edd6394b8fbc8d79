"""Servers that keys cannot describe: a command that is kept as `cmd`, or an address."""

import re
import shlex
from typing import Any

from backends.programs.flags import SECRET
from backends.spec import PORT
from gateway.presets import values
from gateway.presets.keys import REQUEST_KEYS
from gateway.presets.swap.builder import PresetBuilder
from gateway.presets.swap.command import carry_argument, is_server, read_arguments, starts_flag
from gateway.presets.swap.config import mapping, text
from gateway.presets.swap.containers import Container, container_of
from gateway.presets.swap.macros import VARIABLE
from gateway.presets.swap.words import split

_LLAMA_IMAGE = re.compile(r"(?i)(?<!o)llama[-_.]?(server|cpp)")
# A file's path is the container's, and means nothing here.
_LIFTED = {"alias"} | {
    key.name for key in REQUEST_KEYS if key.type not in (values.TEXT_FILE, values.OBJECT_FILE)
}


def carry_external(
    name: str, words: list[str], model: dict[str, Any], preset: PresetBuilder
) -> None:
    """Takes from `model` the keys that it carries over."""
    proxy = text(model.pop("proxy", ""))
    if not (words or proxy):
        raise ValueError("it has no `cmd` and no `proxy`")
    start = _server_flags_at(words)
    if words:
        kept = words if start is None else words[:start] + _lift(words[start:], preset)
        _keep_command(name, kept, proxy, model, preset)
    else:
        if PORT in proxy:
            raise ValueError(f"its `proxy` has {PORT}, and no `cmd` starts a server there")
        preset.require("url", proxy)
    # llama-swap passes the model's own name on, and waits for /health.
    is_other_server = bool(words) and start is None
    if remote := text(model.pop("useModelName", "")) or (name if start is None else ""):
        preset.set("remote-model", remote)
    health = text(model.pop("checkEndpoint", "")) or ("/health" if is_other_server else "none")
    if health != "none":
        preset.set("health-path", health)
    _carry_key(name, model, preset)


def _server_flags_at(words: list[str]) -> int | None:
    """Where llama-server's own flags begin, if the command runs it."""
    container = container_of(words)
    first = container.image_at if container else 0
    for at in range(first, len(words) - 1):
        if is_server(words[at]) and starts_flag(words[at + 1]):
            return at + 1
    if container and first + 1 < len(words) and starts_flag(words[first + 1]):
        has_gguf = "-m" in words[first:] and any(word.endswith(".gguf") for word in words[first:])
        if _LLAMA_IMAGE.search(words[first]) or (has_gguf and "-ngl" in words[first:]):
            return first + 1
    return None


def _lift(words: list[str], preset: PresetBuilder) -> list[str]:
    """Makes keys of the flags that need no load, and returns the rest."""
    kept: list[str] = []
    for argument in read_arguments(words):
        if argument.flag and argument.flag.name in _LIFTED:
            trial = PresetBuilder()
            carry_argument(argument, trial)
            if not trial.notes:
                carry_argument(argument, preset)
                continue
        kept += argument.words
    return kept


def _keep_command(
    name: str, words: list[str], proxy: str, model: dict[str, Any], preset: PresetBuilder
) -> None:
    has_port = PORT in str([words, model.get("env")])
    if not has_port and (not proxy or PORT in proxy):
        raise ValueError(f"it runs {words[0]} with no {PORT}, and has no fixed `proxy` address")
    preset.require("cmd", _command_text(_without_secrets(name, words, preset)))
    container = container_of(words)
    if stop := split(text(model.pop("cmdStop", ""))) or _default_stop(container):
        preset.set("cmd-stop", _command_text(stop))
    if proxy and proxy.rstrip("/") != f"http://127.0.0.1:{PORT}":
        preset.require("url", proxy)
    if container:
        preset.container = container.options.get("--name", "")
        network = container.options.get("--network") or container.options.get("--net", "")
        if network.startswith("container:"):
            preset.notes.append(
                f"it joins the network of {network}; run the gateway there, or publish {PORT}"
            )


def _default_stop(container: Container | None) -> list[str]:
    """A container outlives a client that has to be killed."""
    if container and (name := container.options.get("--name")):
        return [*container.engine, "stop", name]
    return []


def _without_secrets(name: str, words: list[str], preset: PresetBuilder) -> list[str]:
    safe: list[str] = []
    for argument in read_arguments(words):
        key = argument.flag.name if argument.flag else ""
        if key not in SECRET or not argument.values:
            safe += argument.words
            continue
        secret = _variable_for(name, key, argument.values[0], preset)
        safe += [argument.name, secret]
        if key == "api-key":
            preset.set(key, secret)
    return safe


def _carry_key(name: str, model: dict[str, Any], preset: PresetBuilder) -> None:
    key = text(model.pop("apiKey", ""))
    for header, value in mapping(model.pop("headers", None)).items():
        if header.lower() == "authorization" and text(value).startswith("Bearer "):
            key = text(value).removeprefix("Bearer ")
        else:
            preset.notes.append(f"no preset key for the header {header}")
    if key:
        preset.set("api-key", _variable_for(name, "api-key", key, preset))


def _variable_for(name: str, key: str, secret: str, preset: PresetBuilder) -> str:
    if VARIABLE.fullmatch(secret):
        return secret
    variable = re.sub(r"[^A-Z0-9]+", "_", f"{key}_{name}".upper())
    preset.notes.append(f"its {key} is a secret and is not printed; put it in {variable}")
    return f"${{env.{variable}}}"


def _command_text(words: list[str]) -> str:
    """A long command has a line for each flag."""
    is_long = len(" ".join(words)) > 80
    parts = []
    for word in words:
        is_plain = shlex.quote(bare := re.sub(r"\$\{(PORT|PID)\}", "0", word)) == bare
        parts.append("\n" if is_long and starts_flag(word) else " ")
        parts.append(word if is_plain else shlex.quote(word))
    return "".join(parts[1:])
