"""Applies edits of the preset file while the gateway runs."""

import asyncio
import contextlib
import logging
import os
from collections.abc import Callable
from pathlib import Path

from backends.errors import BackendError
from backends.threads import in_background
from gateway.presets.catalog import Catalog
from gateway.presets.model import PresetError

logger = logging.getLogger(__name__)
POLL_SECONDS = 0.25


class PresetWatch:
    """Notices edits of the presets, and owns the error of the last one that was not applied.

    It polls, because change events miss files in Docker Desktop's mounts and behind Kubernetes'
    links.
    """

    def __init__(
        self,
        paths: list[Path],
        load: Callable[[], Catalog],
        catalog: Catalog,
        apply: Callable[[Catalog], None],
    ) -> None:
        self._paths = paths
        self._load = load
        self._catalog = catalog
        self._apply = apply
        self._loaded = self._stamps()
        self._lock = asyncio.Lock()
        self.error: str | None = None
        """Why the last edit was not applied."""

    async def run(self) -> None:
        seen = self._loaded
        while True:
            await asyncio.sleep(POLL_SECONDS)
            before, seen = seen, self._stamps()
            # A file that is still being written gets another look.
            if seen == before and seen != self._loaded:
                await self.reload()

    async def reload(self) -> None:
        async with self._lock:
            self._loaded = self._stamps()
            try:
                catalog = await in_background(self._load)
                faults = self._new_errors(catalog)
            except (PresetError, BackendError) as error:
                faults = [str(error)]
            self.error = "\n".join(faults) or None
            if self.error:
                logger.error(
                    "the presets were not reloaded, and the last good ones stay: %s", self.error
                )
                return
            self._catalog = catalog
            self._apply(catalog)
            logger.info("reloaded the presets: %d models", len(catalog.presets))

    def _new_errors(self, catalog: Catalog) -> list[str]:
        """A model that was broken before does not hold up edits to the others."""
        known = {(problem.model, problem.message) for problem in self._catalog.problems}
        errors = [
            str(p)
            for p in catalog.problems
            if p.severity == "error" and (p.model, p.message) not in known
        ]
        return errors or (
            [] if catalog.presets or not self._catalog.presets else ["the presets name no model"]
        )

    def _stamps(self) -> list[tuple[int, int, int]]:
        stamps = []
        for path in self._paths:
            with contextlib.suppress(OSError):
                status = os.stat(path)
                stamps.append((status.st_mtime_ns, status.st_size, status.st_ino))
        return stamps
