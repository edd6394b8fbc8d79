"""Where sections come from: the preset file, the models that were found and the command line."""

import re
from collections.abc import Sequence
from pathlib import Path

from backends.programs.flags import Flags, known_flags
from backends.stores.found import Found
from gateway.presets.document import SHARED, Entry, Section, read_text
from gateway.presets.ini import read_ini
from gateway.presets.model import PresetError

COMMAND_LINE = "the flags after --"

_PER_MODEL = ("model", "hf-repo", "mmproj", "alias")
REPEATABLE = (
    "reverse-prompt",
    "logit-bias",
    "dry-sequence-breaker",
    "lora",
    "override-tensor",
    "override-kv",
)


def file_sections(path: Path) -> list[Section]:
    text = read_text(path)
    first = next(
        (line for raw in text.split("\n") if (line := raw.strip()) and line[0] not in ";#"), None
    )
    if first is None:
        raise PresetError(
            "the file is empty; add a section such as `[name]` with `model = FILE`", str(path)
        )
    looks_like_yaml = re.match(r"""---|\{|["']?[\w*$.-]+["']?:(\s|$)""", first)
    if path.suffix.lower() in (".yaml", ".yml", ".json") or (
        path.suffix.lower() != ".ini" and looks_like_yaml
    ):
        if first.startswith("["):
            raise PresetError("this looks like an INI file; give it the ending .ini", str(path))
        from gateway.presets.yaml_file import read_yaml

        return read_yaml(text, str(path))
    if looks_like_yaml and not re.search(r"(?m)^[ \t]*\[", text):
        raise PresetError("this looks like a YAML file; give it the ending .yaml", str(path))
    return read_ini(text, str(path))


def found_section(found: Found) -> Section:
    entries = [Entry(key, value) for key, value in found.keys.items()]
    # A file's name need not be UTF-8, and these two are shown to clients.
    name, file = (
        text.encode(errors="replace").decode() for text in (found.name, found.keys.get("model", ""))
    )
    return Section(name, file or None, entries=entries)


def argument_section(words: Sequence[str], flags: Flags) -> Section:
    section = Section(SHARED, COMMAND_LINE)
    repeated: dict[str, list[str]] = {}
    rest = list(reversed(words))
    while rest:
        word = rest.pop()
        if not word.startswith("-"):
            section.report(
                "error", f"word {len(words) - len(rest)} is not a flag, and no flag takes it", None
            )
            continue
        name, equals, attached = word.partition("=")
        flag = flags.get(name) or known_flags().get(name)
        count = flag.values if flag else int(bool(rest) and not rest[-1].startswith("-"))
        given = [attached] if equals else [rest.pop() for _ in range(min(count, len(rest)))]
        if flag and flag.name in _PER_MODEL:
            section.report(
                "warning",
                f"{name} cannot apply to every model and is ignored; put it in a section",
                None,
            )
        elif flag and flag.name in REPEATABLE and given:
            repeated.setdefault(flag.name, []).extend(given)
        else:
            section.entries.append(Entry(name, " ".join(given) if given else None))
    section.entries += [
        Entry(name, given if given[1:] else given[0]) for name, given in repeated.items()
    ]
    return section
