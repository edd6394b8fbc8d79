"""A llama-swap configuration as presets, with a list of what has no place in them."""

import re
from collections import ChainMap
from typing import Any

from gateway.presets.catalog import fold
from gateway.presets.swap.builder import PresetBuilder
from gateway.presets.swap.command import carry_command, is_server, program_name
from gateway.presets.swap.config import mapping, texts
from gateway.presets.swap.macros import Budget, Macros
from gateway.presets.swap.words import split, without_comments

WHOLE_FILE = "(the file)"
_FILE_KEYS = ("models", "macros", "globalTTL", "groups", "hooks", "apiKeys")
_MODEL_KEYS = ("cmd", "proxy", "aliases", "env", "ttl", "filters")
_FILTERS = ("setParams", "setParamsByID")


class Conversion:
    """Owns the presets made from one file, and the notes for each model."""

    def __init__(self, config: dict[str, Any]) -> None:
        self.presets: dict[str, dict[str, Any]] = {}
        self.notes: dict[str, list[str]] = {WHOLE_FILE: _others(config, _FILE_KEYS)}
        self._config, self._budget = config, Budget()
        self._owners = {fold(name): name for name in config["models"]}
        for name, model in config["models"].items():
            try:
                self._model(name, mapping(model), PresetBuilder(self.notes.setdefault(name, [])))
            except ValueError as error:
                self.notes[name] = [f"the model is left out: {error}"]
        self._groups()
        self._hooks()
        if config.get("apiKeys"):
            self.notes[WHOLE_FILE].append(
                "apiKeys are not printed; give them to `serve` with --api-key"
            )

    def _model(self, name: str, model: dict[str, Any], preset: PresetBuilder) -> None:
        if name == "*":
            raise ValueError("`*` cannot name a preset")
        defined = ChainMap(
            {"MODEL_ID": name}, mapping(model.get("macros")), mapping(self._config.get("macros"))
        )
        expand = Macros(defined, self._budget).expand
        words = split(expand(without_comments("\n".join(texts(model.get("cmd"))))))
        aliases = texts(expand(model.get("aliases")))
        if words and is_server(words[0]):
            aliases += carry_command(words, preset)
            if env := texts(expand(model.get("env"))):
                preset.set("env", env)
            ttl = expand(model.get("ttl"))
            ttl = expand(self._config.get("globalTTL")) if ttl in (None, "", "-1") else ttl
            if ttl not in (None, "", "0"):
                preset.set("sleep-idle-seconds", ttl)
        else:
            _attach(words, "".join(texts(expand(model.get("proxy")))), preset)
            preset.notes += [
                f"{key} does not apply to a server at `url`"
                for key in ("env", "ttl")
                if key in model
            ]
        filters = mapping(expand(model.get("filters")))
        preset.notes += _others(model, (*_MODEL_KEYS, "macros"))
        preset.notes += _others(filters, _FILTERS, "filters.")
        if any(filters.get(key) for key in _FILTERS):
            self.notes[WHOLE_FILE].append(
                "filters' parameters become defaults, which a request can override"
            )
        preset.set_parameters(mapping(filters.get("setParams")))
        self._profiles(name, aliases, mapping(filters.get("setParamsByID")), preset)

    def _profiles(
        self, name: str, aliases: list[str], by_id: dict[str, Any], preset: PresetBuilder
    ) -> None:
        # Parameters for the model's own name must not reach the others, so those copy its keys.
        start = dict(preset.keys) if name in by_id else {"extends": name}
        preset.set_parameters(mapping(by_id.get(name)))
        self.presets[name] = preset.keys
        for alias in dict.fromkeys([*by_id, *aliases]):
            owner = self._owners.setdefault(fold(alias), name)
            if owner != name:
                preset.notes.append(f"the alias {alias} already names {owner}")
            elif alias == "*":
                preset.notes.append("the alias * already names every model")
            elif alias != name and alias in by_id:
                profile = PresetBuilder(preset.notes, dict(start))
                profile.set_parameters(mapping(by_id[alias]))
                self.presets[alias] = profile.keys
            elif alias != name:
                preset.keys.setdefault("alias", []).append(alias)

    def _groups(self) -> None:
        for name, group in mapping(self._config.get("groups")).items():
            self.notes[WHOLE_FILE].append(
                f"group {name}: swap and exclusive; models stay loaded while they fit"
            )
            is_persistent = str(mapping(group).get("persistent")).lower() in ("true", "yes", "on")
            self._mark(
                texts(mapping(group).get("members")),
                "pin" if is_persistent else None,
                f"group {name}",
            )

    def _hooks(self) -> None:
        hooks = mapping(self._config.get("hooks"))
        startup = mapping(hooks.get("on_startup"))
        self._mark(texts(startup.get("preload")), "load-on-startup", "preload")
        self.notes[WHOLE_FILE] += _others(hooks, ("on_startup",), "hooks.")
        self.notes[WHOLE_FILE] += _others(startup, ("preload",), "hooks.on_startup.")

    def _mark(self, names: list[str], key: str | None, where: str) -> None:
        found = {name: self.presets.get(self._owners.get(fold(name), name)) for name in names}
        if missing := [name for name, preset in found.items() if preset is None]:
            self.notes[WHOLE_FILE].append(f"{where}: no such model: {', '.join(missing)}")
        for preset in found.values():
            if preset is not None and key:
                preset[key] = "true"


def _attach(words: list[str], proxy: str, preset: PresetBuilder) -> None:
    """`url` suits a llama-server at a fixed address, such as one in a container."""
    cause = (
        f"it runs {program_name(words[0]).partition('=')[0]}, not llama-server"
        if words
        else "it has no `cmd`"
    )
    is_llama = not words or any(re.search(r"(?i)llama[-_.]?(server|cpp)", word) for word in words)
    if not proxy or "${PORT}" in proxy or not is_llama:
        raise ValueError(f"{cause}; a llama-server that you start yourself can be given as `url`")
    preset.set("url", proxy)
    if "url" not in preset.keys:
        raise ValueError(preset.notes[-1])
    if words:
        preset.notes.append(
            f"{cause}; start it yourself, and the gateway attaches to its `proxy` address"
        )


def _others(keys: dict[str, Any], carried: tuple[str, ...], prefix: str = "") -> list[str]:
    rest = [prefix + key for key in keys if key not in carried]
    return [f"no preset key for {', '.join(rest)}"] if rest else []
