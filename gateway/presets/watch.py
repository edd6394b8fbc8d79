"""Applies edits of the preset file while the gateway runs."""

import logging
from collections.abc import Callable

from backends.errors import BackendError
from backends.threads import in_background
from gateway.presets.catalog import Catalog
from gateway.presets.model import PresetError

logger = logging.getLogger(__name__)


class PresetWatch:
    """Owns the last good presets, and the error of the last edit that was not applied."""

    def __init__(
        self, load: Callable[[], Catalog], catalog: Catalog, apply: Callable[[Catalog], None]
    ) -> None:
        self._load = load
        self._catalog = catalog
        self._apply = apply
        self.error: str | None = None

    async def reload(self) -> None:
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
