"""An entry that runs llama-server's router, as one entry for each model that it serves."""

import shlex
from pathlib import Path
from typing import Any

from backends.programs.flags import known_flags
from backends.stores.folder import in_folder
from gateway.presets.model import PresetError
from gateway.presets.outline import Outline
from gateway.presets.sources import file_sections
from gateway.presets.swap.command import OF_A_ROUTER, is_server, read_arguments
from gateway.presets.swap.config import alias_names, text, texts
from gateway.presets.swap.macros import from_environment
from gateway.presets.swap.words import split

Entry = dict[str, Any]
ROUTERS_KEYS = "(the router's keys)"
"""Where an entry has the preset keys that the router's own files give its model."""
_VARIABLES = {"LLAMA_ARG_MODELS_PRESET": "models-preset", "LLAMA_ARG_MODELS_DIR": "models-dir"}
_FOR_THE_ROUTER_ITSELF = {*OF_A_ROUTER, "models-max", "models-autoload"}


def entries_of(name: str, entry: Entry, notes: list[str]) -> dict[str, Entry]:
    """The entry itself, unless it runs a router.

    llama-swap passes the name that a client asked for on to the router. So each alias of such an
    entry is another model, unless `useModelName` replaces them all.
    """
    words = split(entry.get("cmd", ""))
    if not (sources := _sources(words, entry)):
        return {name: entry}
    try:
        if not is_server(words[0]):
            raise OSError("it runs in a container or a wrapper")
        models = _models(sources)
    except (OSError, PresetError) as error:
        notes.append(f"the router is kept as `cmd`, for the names given here: {error}")
        return _behind_the_router(name, entry)
    command = shlex.join([words[0], *_flags_for_every_model(words[1:])])
    env = [line for line in texts(entry.get("env")) if line.partition("=")[0] not in _VARIABLES]
    served = {
        model: entry | {"cmd": command, "env": env, ROUTERS_KEYS: keys}
        for model, keys in models.items()
    }
    if meant := text(entry.get("useModelName")):
        if meant in served:
            return {name: served[meant]}
        notes.append(f"the router is kept as `cmd`, since its files have no section {meant}")
        return {name: entry}
    known = {*served, *(alias for keys in models.values() for alias in _aliases_in(keys))}
    others = [alias for alias in alias_names(entry.get("aliases")) if alias not in known]
    if others:
        notes.append(f"the router's files have no model {', '.join(others)}")
    return {model: _without_labels(each) for model, each in served.items()}


def _sources(words: list[str], entry: Entry) -> dict[str, str]:
    variables = dict(line.partition("=")[::2] for line in texts(entry.get("env")))
    sources = {flag: variables[name] for name, flag in _VARIABLES.items() if name in variables}
    for argument in read_arguments(words[1:]):
        if argument.flag and argument.flag.name in OF_A_ROUTER and argument.values:
            sources[argument.flag.name] = argument.values[0]
    return sources if words else {}


def _models(sources: dict[str, str]) -> dict[str, dict[str, Any]]:
    paths = {flag: Path(from_environment(path)).expanduser() for flag, path in sources.items()}
    outline = Outline("warning")
    for section in file_sections(paths["models-preset"]) if "models-preset" in paths else ():
        outline.add(section)
    if "models-dir" in paths:
        outline.add_found(in_folder(paths["models-dir"]).models)
    if not outline.models:
        raise OSError("its files name no model")
    models = {}
    for name, layer in outline.models.items():
        found = outline.found[name].keys if name in outline.found else {}
        shared = [each for each in outline.shared.section.entries if each.key != "alias"]
        written = [(each.key, each.value) for each in (*shared, *layer.section.entries)]
        models[name] = dict(found) | {
            _long_name(key): "true" if value is None else value
            for key, value in written
            if key != "version"
        }
    return models


def _long_name(key: str) -> str:
    """A switch keeps its spelling, which may be the negative one."""
    flag = known_flags().get(key)
    return flag.name if flag and flag.values else key


def _aliases_in(keys: dict[str, Any]) -> list[str]:
    return [alias.strip() for alias in str(keys.get("alias", "")).split(",")]


def _flags_for_every_model(words: list[str]) -> list[str]:
    return [
        word
        for argument in read_arguments(words)
        if not (argument.flag and argument.flag.name in _FOR_THE_ROUTER_ITSELF)
        for word in argument.words
    ]


def _behind_the_router(name: str, entry: Entry) -> dict[str, Entry]:
    if entry.get("useModelName"):
        return {name: entry}
    names = alias_names(entry.get("aliases")) or [name]
    return {model: _without_labels(entry) | {"useModelName": model} for model in names}


def _without_labels(entry: Entry) -> Entry:
    """They describe the router, and not one of its models."""
    labels = ("aliases", "name", "description")
    return {key: value for key, value in entry.items() if key not in labels}
