"""Which dialect a preset's model speaks, as far as can be told without loading it."""

import os
from collections.abc import Mapping
from functools import lru_cache

from backends.errors import BackendError
from backends.gguf.info import ModelInfo, read_summary
from backends.workers.model_info import with_preset_template
from gateway.families.table import FORWARD, family_of
from gateway.presets.model import Preset


def dialect_of(preset: Preset, loaded: ModelInfo | None) -> str | None:
    """A family's name or `worker`. None while the template is out of reach. It blocks."""
    if loaded and preset.profile.dialect == "auto":
        return _detect(loaded)
    return dialect_in(preset, preset.worker.options)


def dialect_in(preset: Preset, options: Mapping[str, str]) -> str | None:
    """For a preset whose files `options` names."""
    if preset.profile.dialect != "auto":
        return preset.profile.dialect
    try:
        return _detect_in_file(tuple(options.items()), os.stat(options["model"]).st_mtime_ns)
    except (KeyError, OSError, BackendError):
        return None


@lru_cache(maxsize=4096)
def _detect_in_file(options: tuple[tuple[str, str], ...], _modified: int) -> str:
    return _detect(with_preset_template(read_summary(dict(options)["model"]), dict(options)))


def _detect(info: ModelInfo) -> str:
    family = family_of(info.tool_template or info.chat_template)
    return family.name if family else FORWARD
