"""Applies edits of the preset file, and notices new models, while the gateway runs."""

import asyncio
import logging
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from backends.errors import BackendError
from backends.spec import WorkerSpec
from backends.threads import in_background
from gateway.chat.errors import GatewayError
from gateway.presets.catalog import Catalog
from gateway.presets.configured import configured_catalog, discovers
from gateway.presets.document import read_text
from gateway.presets.last_good import LastGood
from gateway.presets.model import MissingFile, Preset, PresetError
from gateway.settings import Settings

logger = logging.getLogger(__name__)
BETWEEN_LOOKS_SECONDS = 0.25
LISTING_SECONDS = 2
"""How old a listing of the stores may be."""


class PresetWatch:
    """Owns the last good presets, and the error of the last edit that was not applied."""

    def __init__(self, settings: Settings, worker_args: Sequence[str], catalog: Catalog) -> None:
        self._settings = settings
        self._worker_args = worker_args
        self._catalog = catalog
        self._as_written = catalog
        """The last catalog that was accepted, before any model was given its earlier settings."""
        self._last_good = LastGood()
        self._text = self._preset_text()
        self._offered: list[str] = []
        self._lock = asyncio.Lock()
        self._last_look = time.monotonic()
        self.on_change: Callable[[Catalog], None] = lambda _: None
        self._refusal: list[str] = []
        self._kept_notes: list[str] = []
        self.paths: list[Path] = []
        """Those whose change calls for a `reload`. The list is changed in place."""
        self._list_paths()

    @property
    def error(self) -> str | None:
        return "\n".join([*self._refusal, *self._kept_notes]) or None

    def go_back(self, failed: WorkerSpec, cause: str, earlier: Mapping[str, Preset]) -> None:
        """Serve these earlier presets in place of those whose worker could not load."""
        self._last_good.note_failure(failed, cause, earlier)
        self._serve()

    def forget_failures(self) -> None:
        """Have the next `reload` try again the settings that could not load."""
        self._last_good.forget_failures()

    async def reload(self) -> None:
        async with self._lock:
            await self._read()

    async def look_again(self, max_age: float = 0) -> None:
        """For models that have come or gone. Those who ask at one time share one look."""
        wanted_since = time.monotonic() - max_age
        if not (discovers(self._settings) or self._as_written.files or self._offered):
            return
        async with self._lock:
            if self._last_look < wanted_since:
                await asyncio.sleep(self._last_look + BETWEEN_LOOKS_SECONDS - time.monotonic())
                await self._read()

    async def offer(self, reference: str) -> None:
        """Serve a repository that has been pulled, until the gateway stops, or raise why not."""
        async with self._lock:
            await self._read()
            if not self._catalog.named(reference):
                self._offered.append(reference)
                await self._read()
            if preset := self._catalog.named(reference):
                reason = preset.disabled
            else:
                self._offered.remove(reference)
                reason = self.error or "it is not in the gateway's cache"
        if reason:
            raise GatewayError(409, f"{reference} is not served: {reason}", code="model_not_served")

    async def _read(self) -> None:
        self._last_look = time.monotonic()
        try:
            catalog, text, is_edited = await in_background(self._load)
            faults = self._new_errors(catalog, is_edited)
        except (PresetError, BackendError) as error:
            faults = [str(error)]
        except Exception:  # If it escaped, no later edit would be noticed.
            logger.exception("reading the presets failed")
            faults = ["reading the presets failed, and the gateway's log has the details"]
        earlier, self._refusal = self._refusal, faults
        if faults:
            if faults != earlier:
                message = "the presets were not reloaded, and the last good ones stay: %s"
                logger.error(message, "\n".join(faults))
            return
        known = {(problem.model, problem.message) for problem in self._as_written.problems}
        for problem in catalog.problems:
            if (problem.model, problem.message) not in known:
                level = logging.ERROR if problem.severity == "error" else logging.WARNING
                logger.log(level, "%s", problem)
        self._text, self._as_written = text, catalog
        self._serve()

    def _serve(self) -> None:
        catalog, notes = self._last_good.merge(self._as_written, self._catalog)
        for note in notes:
            if note not in self._kept_notes:
                logger.error("%s", note)
        self._kept_notes = notes
        self._list_paths()
        if catalog != self._catalog:
            self._catalog = catalog
            self.on_change(catalog)
            logger.info("reloaded the presets: %d models", len(catalog.presets))

    def _list_paths(self) -> None:
        files = [self._settings.models_preset, *self._as_written.files, *self._last_good.files]
        self.paths[:] = [Path(file) for file in files if file]

    def _load(self) -> tuple[Catalog, str | None, bool]:
        """The text is read twice, since an edit may come while the stores are searched."""
        text = self._preset_text()
        catalog = configured_catalog(self._settings, self._worker_args, list(self._offered))
        return catalog, text, {text, self._preset_text()} != {self._text}

    def _preset_text(self) -> str | None:
        try:
            return read_text(path) if (path := self._settings.models_preset) else None
        except PresetError:
            return None  # Loading the catalog reports it.

    def _new_errors(self, catalog: Catalog, is_edited: bool) -> list[str]:
        """The errors for which the whole catalog is refused.

        A model that was broken before, that no edit broke, or that only lacks a file does not hold
        up the others.
        """
        known = {(problem.model, problem.message) for problem in self._catalog.problems}
        errors = [
            problem
            for problem in catalog.problems
            if problem.severity == "error" and (problem.model, problem.message) not in known
            if not isinstance(problem, MissingFile)
        ]
        if not is_edited:
            return [str(problem) for problem in errors if problem.model is None]
        is_emptied = self._catalog.presets and not catalog.presets
        return list(map(str, errors)) or (["the presets name no model"] if is_emptied else [])
