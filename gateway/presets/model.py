"""The types that loading a preset file gives: presets, their profiles, and problems."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from backends.spec import WorkerSpec

Severity = Literal["error", "warning"]


@dataclass(frozen=True)
class Problem:
    severity: Severity
    message: str
    file: str | None = None
    line: int | None = None
    model: str | None = None

    def __str__(self) -> str:
        place = ":".join(str(part) for part in (self.file, self.line) if part)
        return f"{place}: {self.message}" if place else self.message


class MissingFile(Problem):
    """A named file does not exist. Creating it fixes the problem, with no edit of the presets."""


@dataclass(frozen=True)
class Profile:
    """The settings that are applied per request."""

    fields: Mapping[str, Any] = field(default_factory=dict)
    """Defaults for llama-server's request fields, such as `temperature`, `stop` and `grammar`."""
    max_tokens: int | None = None
    template_kwargs: Mapping[str, Any] = field(default_factory=dict)
    thinking: bool | None = None
    effort: str | None = None
    thinking_budget: int | None = None
    budget_message: str = ""
    system_prompt: str = ""
    """Used when a chat does not begin with a system message."""
    messages: tuple[tuple[str, str], ...] = ()
    """The role and text of the messages that are put before the client's messages."""
    dialect: str = "auto"
    stream_arguments: bool = False
    fetch_media: bool = False
    markers: Literal["mask", "keep", "raw"] = "mask"
    recover: Literal["off", "on", "sentences"] = "on"
    repair_history: bool = True
    validate: bool = True
    stop_loops: bool = True
    forced: tuple[str, ...] = ()
    """The names, in `fields` or of this class, for which the client's value is ignored."""
    schema_in_prompt: bool = True
    read_ahead: bool = True
    fallback: str | None = None
    display_name: str = ""
    description: str = ""
    unlisted: bool = False


@dataclass(frozen=True)
class Preset:
    """One model that clients can name: a worker plus a profile."""

    name: str
    worker: WorkerSpec
    profile: Profile = field(default_factory=Profile)
    aliases: tuple[str, ...] = ()
    disabled: str | None = None
    """Why this model cannot be served, if it cannot."""
    source: str = "preset"
    """`preset` if the preset file names the model's files, and else the store that has them."""
    context_advice: str = "raise `ctx-size`"
    """How its user can give it more context."""


class PresetError(Exception):
    """The preset file cannot be read at all."""

    def __init__(self, message: str, file: str | None = None, line: int | None = None) -> None:
        self.problem = Problem("error", message, file, line)
        super().__init__(str(self.problem))
