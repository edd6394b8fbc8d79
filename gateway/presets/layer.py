"""Gives a section's keys their meaning, and stacks the results."""

import difflib
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from backends.programs.flags import Flag, Flags
from gateway.presets import values
from gateway.presets.document import Entry, Section, is_unicode
from gateway.presets.keys import ALL_KWARGS, ALTERNATIVES, KEYS, Key, Target
from gateway.presets.model import MissingFile, Problem, Severity


@dataclass(frozen=True)
class Setting:
    key: Key
    value: Any
    section: Section
    line: int | None

    def problem(self, severity: Severity, message: str, kind: type[Problem] = Problem) -> Problem:
        return self.section.problem(severity, message, self.line, kind)

    def warn(self, message: str) -> None:
        self.section.report("warning", message, self.line)


Settings = dict[Target, Setting]


@dataclass
class Layer:
    """One section's settings. A model's own are stacked on those that it inherits."""

    section: Section
    settings: Settings = field(default_factory=dict)
    unknown: list[Entry] = field(default_factory=list)
    """Keys that we do not know, which the model's binary may still list in its `--help`."""


def interpret(section: Section, flags: Flags, missing_file: Severity) -> Layer:
    layer = Layer(section)
    for entry in section.entries:
        spelling = _spelling(entry.key, flags)
        if spelling is None:
            layer.unknown.append(entry)
        elif spelling != "version":
            try:
                _add(layer, entry, spelling, flags.get(spelling))
            except ValueError as expected:
                # An unset variable has been reported already, and its text is no number either.
                if not any(
                    p.line == entry.line and p.severity == "error" for p in section.problems[-20:]
                ):
                    section.report("error", f"{entry.key} must be {expected}", entry.line)
            except OSError as error:
                message = f"{entry.key}: cannot read {error.filename}: {error.strerror}"
                section.problems.append(
                    section.problem(missing_file, message, entry.line, MissingFile)
                )
    return layer


def stack(layers: Iterable[Settings]) -> Settings:
    """Later layers win."""
    result: Settings = {}
    for settings in layers:
        for target in settings.keys() & ALTERNATIVES.keys():
            result.pop(ALTERNATIVES[target], None)
        result |= settings
    return result


@lru_cache(maxsize=256)
def unknown_key(key: str, flags: Flags) -> str:
    near = difflib.get_close_matches(key[:80], [*KEYS, *flags.spellings()], n=1, cutoff=0.7)
    advice = (
        f"did you mean {near[0]}?"
        if near
        else "remove it, or set `binary` to a llama-server that has it"
    )
    return f"unknown key {key}; {advice}"


def _spelling(key: str, flags: Flags) -> str | None:
    key = key.lstrip("-")
    # Case tells short flags apart (`c` and `C`), so another case is tried only for an unknown key.
    forms = (key, key.lower().replace("_", "-"), key.upper())
    return next(
        (form for form in forms if form in KEYS or form in flags or form == "version"), None
    )


def _add(layer: Layer, entry: Entry, spelling: str, flag: Flag | None) -> None:
    key, value = KEYS.get(flag.name if flag else spelling), entry.value
    if flag and key is None:
        key = Key(flag.name, values.OPTION_TYPES[flag.kind], ("option", flag.name))
    assert key is not None
    is_switch = flag.values == 0 if flag else key.type is values.BOOLEAN
    if value is None and is_switch:
        value = "true"
    if value is None or value == "":
        if value is None and key.target[0] != "router" and key.name != "api-key":
            raise ValueError(f"given a value: `{entry.key} = ...`")
        layer.section.report("warning", f"{entry.key} has no value and is ignored", entry.line)
        return
    if isinstance(value, str) and not is_unicode(value):
        raise ValueError("UTF-8 text; save the file as UTF-8")
    if flag and is_switch:
        value = str(values.boolean(value) != flag.negated_by(spelling)).lower()
    if key.type in (values.TEXT_FILE, values.OBJECT_FILE):
        layer.section.files.append(values.path(value))
    parsed = key.type.parse(value)
    if flag and flag.values == 2 and len(parsed.split()) != 2:
        raise ValueError("two values with a space between them")
    found: dict[Target, Any] = {key.target: parsed}
    if key.target == ALL_KWARGS:
        found = {("kwarg", name): kwarg for name, kwarg in parsed.items()}
    for target, item in found.items():
        setting = Setting(key, item, layer.section, entry.line)
        if (earlier := layer.settings.get(target)) and earlier.value != item and earlier.line:
            setting.warn(f"{entry.key} is also set on line {earlier.line}; this one wins")
        layer.settings[target] = setting
