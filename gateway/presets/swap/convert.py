"""A llama-swap configuration as presets, with a list of what has no place in them."""

import re
from collections import ChainMap, defaultdict
from typing import Any

from backends.spec import PORT
from gateway.presets.swap.builder import PresetBuilder
from gateway.presets.swap.command import carry_command, is_server, needs_its_command
from gateway.presets.swap.config import alias_names, mapping, text, texts
from gateway.presets.swap.external import carry_external
from gateway.presets.swap.macros import Budget, Macros
from gateway.presets.swap.names import Names
from gateway.presets.swap.router import ROUTERS_KEYS, entries_of
from gateway.presets.swap.words import split, without_comments
from gateway.presets.values import items

WHOLE_FILE = "(the file)"
_FILE_KEYS = ("models", "peers", "macros", "globalTTL", "groups", "hooks", "apiKeys")
_FILTERS = ("stripParams", "strip_params", "setParams", "setParamsByID")
_LABELS = {"name": "display-name", "description": "description", "unlisted": "unlisted"}
_EXPANDED = (
    *("proxy", "aliases", "env", "ttl", "filters", "useModelName", "checkEndpoint"),
    *("apiKey", "headers", *_LABELS),
)
_OF_A_SERVER = ("cmd", "cmd-stop", "url", "env", "api-key", "remote-model", "health-path")


class Conversion:
    """Owns the presets made from one file, and the notes for each model."""

    def __init__(self, config: dict[str, Any]) -> None:
        self.presets: dict[str, dict[str, Any]] = {}
        self.notes: dict[str, list[str]] = {WHOLE_FILE: _others(config, _FILE_KEYS)}
        self._config, self._budget = config, Budget()
        self._containers: dict[str, dict[str, Any]] = {}
        entries = self._with_peers(mapping(config.get("models")))
        models = self._models(entries)
        self._names = Names([*entries, *models])
        kept: dict[str, PresetBuilder] = {}
        for name, model in models.items():
            preset = PresetBuilder(self.notes.setdefault(name, []))
            try:
                self._model(name, model, preset)
                kept[name] = preset
            except ValueError as error:
                self.notes[name] = [f"the model is left out: {error}"]
        self._names.give_flag_aliases(kept)
        self._note_commands(kept)
        self._groups()
        self._hooks()
        if config.get("apiKeys"):
            self.notes[WHOLE_FILE].append(
                "apiKeys are not printed; give them to `serve` with --api-key"
            )

    def _with_peers(self, own: dict[str, Any]) -> dict[str, Any]:
        """Each model of a peer is a model that has only an address."""
        models = dict(own)
        for peer, keys in mapping(self._config.get("peers")).items():
            shared = dict(mapping(keys))
            for name in texts(shared.pop("models", None)):
                if name in models:
                    self.notes[WHOLE_FILE].append(f"peer {peer}: an earlier model is named {name}")
                models.setdefault(name, shared)
        return models

    def _models(self, entries: dict[str, Any]) -> dict[str, dict[str, Any]]:
        """The entries with their macros expanded, and each router replaced by its models."""
        models: dict[str, dict[str, Any]] = {}
        for name, entry in entries.items():
            notes = self.notes.setdefault(name, [])
            try:
                served = entries_of(name, self._expanded(name, mapping(entry)), notes)
            except ValueError as error:
                notes.append(f"the model is left out: {error}")
                continue
            for model, keys in served.items():
                if model != name and (model in entries or model in models):
                    notes.append(f"the router's {model} is left out, since a model has that name")
                else:
                    models[model] = keys
        return models

    def _expanded(self, name: str, model: dict[str, Any]) -> dict[str, Any]:
        """A copy, from which each step takes the keys that it carries over."""
        defined = ChainMap(
            {"MODEL_ID": name}, mapping(model.get("macros")), mapping(self._config.get("macros"))
        )
        expand = Macros(defined, self._budget).expand
        result = {key: expand(value) if key in _EXPANDED else value for key, value in model.items()}
        for key in model.keys() & {"cmd", "cmdStop"}:
            result[key] = expand(without_comments("\n".join(texts(model[key]))))
        if result.get("cmd") and result.get("ttl") in (None, "", "-1"):
            result["ttl"] = expand(self._config.get("globalTTL"))
        result.pop("macros", None)
        return result

    def _model(self, name: str, model: dict[str, Any], preset: PresetBuilder) -> None:
        if name == "*":
            raise ValueError("`*` cannot name a preset")
        filters = mapping(model.pop("filters", None))
        by_id = mapping(filters.get("setParamsByID"))
        # Claimed first, so that no other model gets the names of one that is left out.
        wanted = dict.fromkeys([*by_id, *alias_names(model.pop("aliases", None))])
        aliases = [alias for alias in wanted if self._names.claim(alias, name, preset.notes)]
        _carry_server(name, model, preset)
        self._share_container(preset)
        for theirs, ours in _LABELS.items():
            if label := text(model.pop(theirs, "")):
                preset.set(ours, label)
        preset.notes += _others(model, ())
        preset.notes += _others(filters, _FILTERS, "filters.")
        stripped = texts(filters.get("stripParams") or filters.get("strip_params"))
        preset.force(re.findall(r"[^,\s]+", ",".join(stripped)))
        preset.set_parameters(mapping(filters.get("setParams")))
        self._profiles(name, aliases, by_id, preset)

    def _share_container(self, preset: PresetBuilder) -> None:
        """Commands that differ only in their container's name become the first of them."""
        if not preset.container:
            return
        # It follows `--name`, and is the last word of the command that stops the container.
        escaped = re.escape(preset.container)
        name = re.compile(rf"--name[ =]{escaped}(?!\S)|\s{escaped}$")
        server = {key: preset.keys[key] for key in _OF_A_SERVER if key in preset.keys}
        rest = [name.sub("", str(value)).split() for value in server.values()]
        identity = str([rest, preset.keys.get("sleep-idle-seconds")])
        preset.keys |= self._containers.setdefault(identity, server)

    def _profiles(
        self, name: str, aliases: list[str], by_id: dict[str, Any], preset: PresetBuilder
    ) -> None:
        start = {"extends": name} | {k: v for k, v in preset.keys.items() if k == "force"}
        if name in by_id:
            # Parameters for the model's own name must not reach the others, so those copy its keys.
            start = {k: v for k, v in preset.keys.items() if k != "display-name"}
            preset.set_parameters(mapping(by_id[name]))
        self.presets[name] = preset.keys
        for alias in aliases:
            if alias in by_id:
                profile = PresetBuilder(preset.notes, dict(start))
                profile.set_parameters(mapping(by_id[alias]))
                self.presets[alias] = profile.keys
            else:
                preset.keys.setdefault("alias", []).append(alias)

    def _note_commands(self, models: dict[str, PresetBuilder]) -> None:
        """llama-swap runs one model at a time unless told otherwise, and these may count on it."""
        at_address: dict[str, dict[str, str]] = defaultdict(dict)
        for name, preset in models.items():
            if command := preset.keys.get("cmd"):
                at_address[preset.keys.get("url", PORT)].setdefault(command, name)
        if at_address:
            self.notes[WHOLE_FILE].append(
                "one model at a time; give each `cmd` its `memory` and `gpu-memory`, "
                "or serve with --models-max 1"
            )
        for url, names in at_address.items():
            if PORT not in url and len(names) > 1:
                self.notes[WHOLE_FILE].append(
                    f"{', '.join(names.values())} all listen at {url}; "
                    f"give them {PORT}, or serve with --models-max 1"
                )

    def _groups(self) -> None:
        for name, group in mapping(self._config.get("groups")).items():
            self.notes[WHOLE_FILE].append(
                f"group {name}: swap and exclusive; models stay loaded while they fit"
            )
            read = ("swap", "exclusive", "persistent", "members")
            self.notes[WHOLE_FILE] += _others(mapping(group), read, f"groups.{name}.")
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
        found = {name: self.presets.get(self._names.owner(name)) for name in names}
        if missing := [name for name, preset in found.items() if preset is None]:
            self.notes[WHOLE_FILE].append(f"{where}: no such model: {', '.join(missing)}")
        for preset in found.values():
            if preset is not None and key:
                preset[key] = "true"


def _carry_server(name: str, model: dict[str, Any], preset: PresetBuilder) -> None:
    words = split(model.pop("cmd", ""))
    routers_keys = model.pop(ROUTERS_KEYS, None)
    for key, value in (routers_keys or {}).items():
        if key == "alias":
            preset.flag_aliases += items(value)
        else:
            preset.set(key, value)
    is_plain_server = bool(words) and is_server(words[0]) and not needs_its_command(words)
    if is_plain_server or routers_keys is not None:
        carry_command(words, preset)
        for key in ("proxy", "checkEndpoint", "useModelName"):
            model.pop(key, None)  # The gateway knows how to reach a worker of its own.
    else:
        carry_external(name, words, model, preset)
    if not words:
        return
    if env := texts(model.pop("env", None)):
        preset.set("env", env)
    if (ttl := model.pop("ttl", None)) not in (None, "", "0"):
        preset.set("sleep-idle-seconds", ttl)


def _others(keys: dict[str, Any], carried: tuple[str, ...], prefix: str = "") -> list[str]:
    rest = [prefix + key for key in keys if key not in carried]
    return [f"no preset key for {', '.join(rest)}"] if rest else []
