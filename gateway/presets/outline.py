"""Arranges sections into the shared layer and one layer per model, and follows `extends`."""

import difflib
import os
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property

from backends.programs.flags import known_flags
from backends.stores.folder import FOLDER
from backends.stores.found import Found
from gateway.presets.catalog import fold, short_forms
from gateway.presets.document import SHARED, Section
from gateway.presets.keys import ALIASES, API_KEY, COMMAND, EXTENDS, MODEL, URLS
from gateway.presets.layer import Layer, interpret
from gateway.presets.model import Severity
from gateway.presets.sources import found_section

MAX_EXTENDS = 32

_SOURCES = {MODEL, ("option", "hf-repo"), URLS, COMMAND}
_IGNORED_KEYS = {
    **{name: f"give `serve` --{name}" for name in ("host", "port", "api-key-file", "api-prefix")},
    "api-key": "set LLAMA_GATEWAY_API_KEY, or anyone may use the models",
    **{
        name: f"give `serve` --{name}, or it serves plain HTTP"
        for name in ("ssl-key-file", "ssl-cert-file")
    },
}


@dataclass
class Outline:
    missing_file: Severity
    shared: Layer = field(default_factory=lambda: Layer(Section(SHARED)))
    models: dict[str, Layer] = field(default_factory=dict)
    router: dict[str, str] = field(default_factory=dict)
    found: dict[str, Found] = field(default_factory=dict)
    """By name, the models whose files come from a folder or a store, and not from a key."""
    sections: list[Section] = field(default_factory=list)
    """Every section that was read. One that a later section replaced still has its problems."""
    _reserved: set[str] = field(default_factory=set)
    """The short forms of the file's names and aliases, and of the models folder's own entries."""
    _without_section: set[str] = field(default_factory=set)
    _advice: dict[str, str] = field(default_factory=dict)

    def read(self, section: Section) -> Layer:
        self.sections.append(section)
        return interpret(section, known_flags(), self.missing_file)

    def add(self, section: Section) -> None:
        layer = self.read(section)
        is_preamble = section.line is None
        if section.name == SHARED or is_preamble:
            _warn_of_ignored_keys(layer)
            self.router |= take_router_keys(layer)
        if is_preamble and not layer.settings and not layer.unknown:
            return
        earlier = self.shared if section.name == SHARED else self.models.get(section.name)
        if earlier and earlier.section.line:
            message = (
                f"{section.name} repeats the section on line {earlier.section.line} and replaces it"
            )
            section.report("warning", message, section.line)
        if section.name == SHARED:
            self.shared = layer
        else:
            self.models[section.name] = layer
            aliases = layer.settings[ALIASES].value if ALIASES in layer.settings else ()
            self._reserved.update(*map(short_forms, (section.name, *aliases)))
        for setting in layer.settings.values():
            if setting.key.target[0] == "router":
                setting.warn(f"{setting.key.name} is not a model's setting and is ignored")
            elif section.name == SHARED and not setting.key.inherited:
                setting.warn(f"{setting.key.name} applies to one model and is ignored here")

    def add_found(self, models: Iterable[Found]) -> None:
        """Each found model supplies the files of the sections named after it, or else is added."""
        named: dict[str, list[Layer]] = {}
        for name, layer in self.models.items():
            if name not in self._without_section:
                named.setdefault(_stem(name), []).append(layer)
        for found in models:
            own = self.read(found_section(found))
            name, file = own.section.name, os.path.basename(found.keys.get("model", ""))
            for layer in named.get(_stem(name)) or named.get(_stem(file), []):
                # A model file inherited through `extends` beats a found one, unless that lies
                # directly in the models folder.
                deciding = [layer] if found.top_level else self._with_bases(layer)
                if not any(each.settings.keys() & _SOURCES for each in deciding):
                    layer.settings = own.settings | layer.settings
                    keys = [setting.key.name for setting in layer.settings.values()]
                    self.found[layer.section.name] = replace(found.given(keys), aliases=())
            if not _is_replaced(own, found, named.get(_stem(name), [])):
                self._add_model(own, found)

    def is_reserved(self, name: str) -> bool:
        return not self._reserved.isdisjoint(short_forms(name))

    def _add_model(self, own: Layer, found: Found) -> None:
        """A model whose name is taken gets its source as a prefix."""
        name = own.section.name
        if found.top_level:
            self._reserved |= short_forms(name)
        while not found.top_level and (name in self.models or self.is_reserved(name)):
            if name in self.found and _are_same_model(self.found[name], found):
                return
            name = f"{found.source}/{name}"
        own.section.name = name
        self.models[name], self.found[name] = own, found
        self._without_section.add(name)

    def _with_bases(self, layer: Layer) -> list[Layer]:
        """The layer and those that it extends. Unlike `ancestry`, it works at any time."""
        chain = [layer]
        while (link := chain[-1].settings.get(EXTENDS)) and len(chain) <= MAX_EXTENDS:
            bases = [each for name, each in self.models.items() if fold(name) == fold(link.value)]
            if not bases:
                break
            chain.append(bases[0])
        return chain

    @cached_property
    def _folded(self) -> dict[str, Layer]:
        return {fold(name): layer for name, layer in reversed(self.models.items())}

    def parent(self, layer: Layer) -> Layer | None:
        """The layer that this one extends. Ask only after every section is added."""
        link = layer.settings.get(EXTENDS)
        return (self.models.get(link.value) or self._folded.get(fold(link.value))) if link else None

    def _nearest(self, name: str) -> str:
        # Remembered, since a renamed base breaks all its sections at once.
        if name not in self._advice:
            near = difflib.get_close_matches(name[:100], self.models, n=1)
            self._advice[name] = f"; did you mean {near[0]}?" if near else ""
        return self._advice[name]

    def ancestry(self, layer: Layer) -> list[Layer]:
        """The layers that this one extends, farthest first, then itself.

        A broken `extends` is reported as an error of this layer's section.
        """
        chain = [layer]
        while link := chain[-1].settings.get(EXTENDS):
            names = [step.section.name for step in chain]
            parent = self.parent(chain[-1])
            if parent is None:
                fault = f"extends {link.value}, which is no section{self._nearest(link.value)}"
            elif parent.section.name in names:
                fault = f"extends goes in a circle: {' -> '.join([*names, link.value])}"
            elif len(chain) > MAX_EXTENDS:
                fault = f"extends goes more than {MAX_EXTENDS} sections deep"
            else:
                chain.append(parent)
                continue
            layer.section.report("error", fault, link.line)
            break
        return chain[::-1]


def _warn_of_ignored_keys(layer: Layer) -> None:
    """Someone who counts on these keys would serve without a key, or in the clear."""
    for setting in layer.settings.values():
        name = setting.key.name
        is_for_a_url = name == "api-key" and URLS in layer.settings
        if name in _IGNORED_KEYS and not is_for_a_url:
            setting.warn(f"{name} has no effect in a preset file; {_IGNORED_KEYS[name]}")


def take_router_keys(layer: Layer) -> dict[str, str]:
    """Removes and returns the settings for the whole server.

    Without a `url`, `api-key` is the gateway's own key, which must not be sent to another server.
    """
    targets = [target for target in layer.settings if target[0] == "router"]
    if API_KEY in layer.settings and URLS not in layer.settings:
        targets.append(API_KEY)
    return {setting.key.name: setting.value for setting in map(layer.settings.pop, targets)}


def _is_replaced(own: Layer, found: Found, namesakes: list[Layer]) -> bool:
    """Whether a section serves this model. In a subfolder, the same name is not proof enough."""
    if found.top_level or found.source != FOLDER:
        return bool(namesakes)
    files = [each.settings[MODEL].value for each in namesakes if MODEL in each.settings]
    return MODEL in own.settings and own.settings[MODEL].value in files


def _are_same_model(first: Found, second: Found) -> bool:
    """For two models with one name. A repository and its download in the cache are the same."""
    is_repository = "hf-repo" in first.keys or "hf-repo" in second.keys
    return is_repository or first.keys.get("model") == second.keys.get("model")


def _stem(name: str) -> str:
    return fold(name).removesuffix(".gguf")
