"""What `pull` fetches for a model of the catalog."""

from collections.abc import Mapping

from backends.errors import BackendError
from backends.stores.hugging_face import HUGGING_FACE, origin_of
from gateway.presets.model import Preset

_FILES = ("model", "mmproj", "model-draft")


def options_to_pull(preset: Preset) -> Mapping[str, str]:
    """Raises BackendError for a model that no download would mend."""
    options = preset.worker.options
    if preset.source == HUGGING_FACE and "hf-repo" not in options:
        # The cache may hold only part of the model, so the hub is asked for the whole.
        others = {name: value for name, value in options.items() if name != "model"}
        return others | origin_of(options["model"], tag=preset.name.partition(":")[2])
    if preset.disabled:
        raise BackendError(preset.disabled)
    return options


def pulled_paths(options: Mapping[str, str]) -> list[str]:
    return [options[name] for name in _FILES if name in options]
