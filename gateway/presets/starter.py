"""The starter's models, which are served when none is named, beside those that are found."""

from dataclasses import replace
from pathlib import Path

from backends.cache import Cache
from backends.hub.fetch import cached_files
from backends.stores.found import Found
from gateway.presets.catalog import short_forms
from gateway.presets.sources import file_sections

CONVERTED_STARTERS = ("HuggingFaceTB/SmolLM2-135M-Instruct", "ibm-granite/granite-4.0-350m")


def starter_preset() -> Path:
    package = Path(__file__).parents[1]
    in_wheel = package / "bundled" / "starter.ini"
    return in_wheel if in_wheel.exists() else package.parent / "presets" / "starter.ini"


def is_starters(found: Found) -> bool:
    """Whether this is a small model that the starter left in the cache, and not the user's own."""
    return found.name.partition(":")[0] in CONVERTED_STARTERS


def beside_starter(cache: Cache, models: list[Found]) -> tuple[list[Found], set[str]]:
    """The found models under their names, and the starter's sections that give way to them.

    A starter model that has been downloaded may be in use, so it keeps its name.
    """
    giving_way = set()
    for section in file_sections(starter_preset()):
        options = {entry.key: entry.value for entry in section.entries}
        namesakes = [found for found in models if section.name in short_forms(found.name)]
        is_wanted = any(not found.fault for found in namesakes)
        if is_wanted and "model" not in cached_files(cache, options):
            giving_way.add(section.name)
        else:
            models = [_prefixed(found) if found in namesakes else found for found in models]
    return models, giving_way


def _prefixed(found: Found) -> Found:
    return replace(found, name=f"{found.source}/{found.name}")
