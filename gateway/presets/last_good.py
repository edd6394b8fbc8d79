"""Keeps a working model on its earlier preset while its new one cannot be served."""

import os
import shutil
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace

from backends.gguf.whole import gguf_paths
from backends.placement.measured import file_stamps
from backends.spec import WorkerSpec
from backends.stores.folder import FOLDER
from backends.workers.files import named_paths
from gateway.presets.catalog import Catalog
from gateway.presets.load import NO_FOLDER
from gateway.presets.model import Preset


@dataclass(frozen=True)
class Failure:
    cause: str
    earlier: Mapping[str, Preset]
    files: list[str]
    stamps: object
    """Of the files when the load failed. Once they differ, it is worth another try."""


class LastGood:
    """Owns the workers that failed their first load, by their load keys."""

    def __init__(self) -> None:
        self._failures: dict[Hashable, Failure] = {}

    @property
    def files(self) -> list[str]:
        return [file for failure in self._failures.values() for file in failure.files]

    def note_failure(self, spec: WorkerSpec, cause: str, earlier: Mapping[str, Preset]) -> None:
        files = [*gguf_paths(spec.options), *named_paths(spec.options), *spec.command[:1]]
        files += [spec.binary] if spec.binary else []
        self._failures[spec.load_key] = Failure(cause, earlier, files, file_stamps(files))

    def forget_failures(self) -> None:
        self._failures = {}

    def merge(self, written: Catalog, served: Catalog) -> tuple[Catalog, list[str]]:
        """The catalog to serve next, and a note for each model that keeps its earlier preset."""
        keys = {spec.load_key for spec in written.workers.values()}
        self._failures = {
            key: failure
            for key, failure in self._failures.items()
            if key in keys and file_stamps(failure.files) == failure.stamps
        }
        kept, notes = _of_a_folder_that_is_away(written, served)
        # A model that was only found is disabled by what it is, which no earlier preset mends.
        errors = set(map(str, written.problems))
        for name, preset in written.presets.items():
            if preset.disabled in errors:
                earlier, cause = served.presets.get(name), preset.disabled
            elif failure := self._failures.get(preset.worker.load_key):
                earlier = failure.earlier.get(name)
                cause = f"its new ones do not load: {failure.cause}"
            else:
                continue
            if earlier and not earlier.disabled and _has_its_files(earlier.worker):
                kept[name] = replace(earlier, aliases=preset.aliases)
                notes.append(f"{name} keeps its earlier settings, because {cause}")
        return (_with_presets(written, kept) if kept else written), notes


def _of_a_folder_that_is_away(
    written: Catalog, served: Catalog
) -> tuple[dict[str, Preset], list[str]]:
    notes = [str(each) for each in written.problems if each.message.startswith(NO_FOLDER)]
    kept = {
        name: preset
        for name, preset in served.presets.items()
        if notes and preset.source == FOLDER
        if name not in written.presets or written.presets[name].disabled
    }
    return kept, notes if kept else []


def _has_its_files(spec: WorkerSpec) -> bool:
    if spec.is_external:
        return True
    options = dict(spec.options)
    if "hf-repo" in options:
        options.pop("model", None)  # It names a file of the repository.
    if "hf-repo-draft" in options:
        options.pop("model-draft", None)
    has_binary = not spec.binary or shutil.which(spec.binary) is not None
    return has_binary and all(map(os.path.exists, named_paths(options)))


def _with_presets(catalog: Catalog, kept: Mapping[str, Preset]) -> Catalog:
    """A worker's id is the name of one of its models, and the kept models have changed workers."""
    presets = {**catalog.presets, **kept}
    sharers: dict[Hashable, list[Preset]] = {}
    for preset in presets.values():
        sharers.setdefault(preset.worker.load_key, []).append(preset)
    workers = {}
    for sharing in sharers.values():
        first = min(sharing, key=lambda preset: (bool(preset.disabled), preset.name in kept))
        spec = first.worker
        if all(preset.name != spec.id for preset in sharing):
            spec = replace(spec, id=first.name)
        workers[spec.id] = spec
        presets |= {preset.name: replace(preset, worker=spec) for preset in sharing}
    return replace(catalog, presets=presets, workers=workers)
