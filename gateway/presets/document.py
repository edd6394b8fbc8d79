"""A preset file as written: sections of keys with their lines, before any key has a meaning."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gateway.presets.model import PresetError, Problem, Severity

SHARED = "*"
MAX_BYTES = 4 * 1024 * 1024


@dataclass(frozen=True)
class Entry:
    key: str
    value: Any
    """Text, a list or mapping from YAML, or None for a key with no value."""
    line: int | None = None


@dataclass
class Section:
    name: str
    file: str | None = None
    line: int | None = None
    entries: list[Entry] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    files: list[str] = field(default_factory=list)
    """The files that its keys have read, and those that they name and that are missing."""

    def problem(
        self, severity: Severity, message: str, line: int | None, kind: type[Problem] = Problem
    ) -> Problem:
        return kind(severity, message, self.file, line, None if self.name == SHARED else self.name)

    def report(self, severity: Severity, message: str, line: int | None) -> None:
        self.problems.append(self.problem(severity, message, line))


def read_text(path: Path) -> str:
    """The file's text with plain line ends, in whichever Unicode encoding an editor saved it."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise PresetError(f"cannot read the preset file: {error.strerror}", str(path)) from error
    if data.startswith(b"GGUF"):
        raise PresetError(
            "this is a model, not a preset file; give its folder as --models-dir", str(path)
        )
    if len(data) > MAX_BYTES:
        raise PresetError(
            f"a preset file may hold {MAX_BYTES >> 20} MiB at most; is this the right file?",
            str(path),
        )
    try:
        # Bytes of a legacy code page are kept as surrogates, so they are harmless in a comment.
        # A value that has them is refused later.
        text = data.decode(json.detect_encoding(data), "surrogateescape")
    except UnicodeDecodeError:
        raise PresetError("this is binary or damaged text; save it as UTF-8", str(path)) from None
    if "\0" in text:
        raise PresetError("this is a binary file; a preset file is INI or YAML text", str(path))
    return text.replace("\ufeff", "").replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")


def is_unicode(text: str) -> bool:
    return text.isascii() or not any("\ud800" <= char <= "\udfff" for char in text)
