"""Applies edits of the preset file, and notices new models, while the gateway runs."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence

from backends.errors import BackendError
from backends.threads import in_background
from gateway.chat.errors import GatewayError
from gateway.presets.catalog import Catalog
from gateway.presets.configured import configured_catalog, discovers
from gateway.presets.document import read_text
from gateway.presets.model import PresetError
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
        self._text = self._preset_text()
        self._offered: list[str] = []
        self._lock = asyncio.Lock()
        self._last_look = time.monotonic()
        self.on_change: Callable[[Catalog], None] = lambda _: None
        self.error: str | None = None

    async def reload(self) -> None:
        async with self._lock:
            await self._read()

    async def look_again(self, max_age: float = 0) -> None:
        """For models that have come or gone. Those who ask at one time share one look."""
        wanted_since = time.monotonic() - max_age
        may_change = discovers(self._settings) or self._settings.models_dir or self._offered
        if not may_change:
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
        earlier, self.error = self.error, "\n".join(faults) or None
        if self.error:
            if self.error != earlier:
                logger.error(
                    "the presets were not reloaded, and the last good ones stay: %s", self.error
                )
            return
        self._text = text
        if catalog != self._catalog:
            self._catalog = catalog
            self.on_change(catalog)
            logger.info("reloaded the presets: %d models", len(catalog.presets))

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
        """A model that was broken before, or that no edit broke, does not hold up the others."""
        known = {(problem.model, problem.message) for problem in self._catalog.problems}
        errors = [
            problem
            for problem in catalog.problems
            if problem.severity == "error" and (problem.model, problem.message) not in known
        ]
        if not is_edited:
            return [str(problem) for problem in errors if problem.model is None]
        is_emptied = self._catalog.presets and not catalog.presets
        return list(map(str, errors)) or (["the presets name no model"] if is_emptied else [])
