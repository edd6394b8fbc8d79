"""What a look through a store finds."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path


@dataclass(frozen=True)
class Found:
    name: str
    source: str
    keys: Mapping[str, str]
    """Preset keys: its files, and any settings that its store keeps with it."""
    aliases: tuple[str, ...] = ()
    fault: str | None = None
    """Why llama.cpp cannot load it."""
    top_level: bool = False
    """It is named after an entry of the models folder itself. No alias takes such a name."""
    mended_by: tuple[str, ...] = ()
    """The preset keys, any one of which does away with the fault."""

    def given(self, keys: Collection[str]) -> "Found":
        return replace(self, fault=None) if any(key in keys for key in self.mended_by) else self


@dataclass(frozen=True)
class Skipped:
    path: Path
    reason: str


@dataclass
class Findings:
    models: list[Found] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)

    def add(self, other: "Findings") -> None:
        self.models += other.models
        self.skipped += other.skipped
