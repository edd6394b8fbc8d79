"""What a look through a store finds."""

from collections.abc import Mapping
from dataclasses import dataclass, field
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
