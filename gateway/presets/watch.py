"""Applies edits of the preset file, and notices new models, while the gateway runs."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence

from backends.errors import BackendError
from backends.threads import in_background
from gateway.presets.catalog import Catalog
from gateway.presets.configured import configured_catalog, discovers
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
        if not may_change or self.error:
            return
        async with self._lock:
            if self._last_look < wanted_since:
                await asyncio.sleep(self._last_look + BETWEEN_LOOKS_SECONDS - time.monotonic())
                await self._read()

    async def offer(self, reference: str) -> None:
        """Serve a repository that has been pulled, until the gateway stops."""
        async with self._lock:
            await self._read()
            if not self._catalog.named(reference):
                self._offered.append(reference)
                await self._read()

    async def _read(self) -> None:
        self._last_look = time.monotonic()
        offered = list(self._offered)
        try:
            catalog = await in_background(
                lambda: configured_catalog(self._settings, self._worker_args, offered)
            )
            faults = self._new_errors(catalog)
        except (PresetError, BackendError) as error:
            faults = [str(error)]
        self.error = "\n".join(faults) or None
        if self.error:
            logger.error(
                "the presets were not reloaded, and the last good ones stay: %s", self.error
            )
        elif catalog != self._catalog:
            self._catalog = catalog
            self.on_change(catalog)
            logger.info("reloaded the presets: %d models", len(catalog.presets))

    def _new_errors(self, catalog: Catalog) -> list[str]:
        """A model that was broken before does not hold up edits to the others."""
        known = {(problem.model, problem.message) for problem in self._catalog.problems}
        errors = [
            str(problem)
            for problem in catalog.problems
            if problem.severity == "error" and (problem.model, problem.message) not in known
        ]
        is_emptied = self._catalog.presets and not catalog.presets
        return errors or (["the presets name no model"] if is_emptied else [])
