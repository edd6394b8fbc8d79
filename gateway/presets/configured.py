"""The catalog that the settings point at."""

from collections.abc import Sequence
from pathlib import Path

from backends.programs.binaries import find_binary
from gateway.presets.catalog import Catalog
from gateway.presets.load import load_catalog
from gateway.settings import Settings


def starter_preset() -> Path:
    package = Path(__file__).parents[1]
    in_wheel = package / "bundled" / "starter.ini"
    return in_wheel if in_wheel.exists() else package.parent / "presets" / "starter.ini"


def configured_catalog(settings: Settings, worker_args: Sequence[str] = ()) -> Catalog:
    return load_catalog(
        settings.models_preset or (None if settings.models_dir else starter_preset()),
        models_dir=settings.models_dir,
        worker_args=worker_args,
        binary=find_binary(settings.cache, settings.llama_server),
    )
