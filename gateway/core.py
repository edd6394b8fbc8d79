"""Assembles the long-lived parts of a gateway. Only the app and the commands see the whole."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Coroutine, Sequence
from pathlib import Path
from typing import Any

from backends.job import cancel_jobs
from gateway.access.caller import Caller
from gateway.access.keys import Keys
from gateway.cluster.cluster import Cluster
from gateway.models import Models
from gateway.observe.history.database import Database
from gateway.observe.history.keeper import History, keep_tidy
from gateway.observe.inspector import Inspector
from gateway.observe.metrics import Metrics
from gateway.observe.trace import Trace
from gateway.observe.workers import StateCollector
from gateway.presets.catalog import Catalog
from gateway.presets.watch import PresetWatch
from gateway.routing.factory import WorkerFactory
from gateway.routing.pool import Pool
from gateway.sandbox.parent import Sandbox
from gateway.settings import Settings
from gateway.store.edits import Edits
from gateway.turn.ahead import Guesser
from gateway.turn.path import Turn


class Gateway:
    """Owns the parts' lifetimes, and nothing that a request changes."""

    def __init__(
        self,
        settings: Settings,
        catalog: Catalog,
        worker_args: Sequence[str] = (),
        history_file: Path | None = None,
    ) -> None:
        self.settings = settings
        self._tasks: set[asyncio.Task[None]] = set()
        self.keys = Keys(settings)
        self.sandbox = Sandbox()
        self.metrics = Metrics()
        self.guesser = Guesser(self.metrics.record_read_ahead)
        self._database = self._history = None
        if history_file:
            days = settings.history_days
            self._database = Database(history_file, days, settings.history_mib << 20)
            self._history = History(self._database, self._preset_name) if days else None
        self.inspector = Inspector(settings.capture, self._history)
        self._factory = WorkerFactory(settings)
        self.pool = Pool(settings, self._factory, self.metrics.record_load)
        self.watch = PresetWatch(settings, worker_args, catalog)
        self.watch.on_change = self._apply
        self.models = Models(settings, catalog, self.pool, self.watch, self.spawn)
        self.cluster = Cluster(settings, self.models)
        self._edits = [Edits(self.watch.paths, self._reload_presets)]
        if self.keys.files:
            self._edits.append(Edits(self.keys.files, self._reload_keys))
        self.metrics.expect(catalog.presets, _worker_names(catalog))
        self.metrics.expect_keys(self.keys.names)
        self.metrics.watch(StateCollector(lambda: self.pool.deployments, self._preset_faults))

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        for edits in self._edits:
            self.spawn(edits.follow())
        self.spawn(self.cluster.run())
        if self._database:
            self.spawn(keep_tidy(self._database))
        if self._history:
            self.spawn(self._history.keep_writing(self.inspector.running_traces))
        self.spawn(self._factory.store.keep_sweeping())
        try:
            yield
        finally:
            await self.close()

    def turn(self, caller: Caller, trace: Trace) -> Turn:
        return Turn(
            self.settings, self.models, self.pool, self.sandbox, self.guesser, caller, trace
        )

    async def reload(self) -> None:
        """Read the presets and keys again, changed or not."""
        self.watch.forget_failures()
        for edits in self._edits:
            await edits.apply()

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        """Run `work` in the background, until it ends or the gateway closes."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        cancel_jobs()
        await self.cluster.close()
        await self.pool.close()
        await self.sandbox.close()
        if self._history:
            await self._history.close()

    async def _reload_keys(self) -> None:
        await self.keys.reload()
        self.metrics.expect_keys(self.keys.names)

    async def _reload_presets(self) -> None:
        self.pool.unblock_requests()
        await self.watch.reload()

    def _apply(self, catalog: Catalog) -> None:
        self.metrics.expect(catalog.presets, _worker_names(catalog))
        self.models.apply(catalog)

    def _preset_name(self, asked: str) -> str:
        preset = self.models.catalog.find(asked) if asked else None
        return preset.name if preset else ""

    def _preset_faults(self) -> tuple[int, bool]:
        errors = [each for each in self.models.catalog.problems if each.severity == "error"]
        return len(errors), bool(self.watch.error)


def _worker_names(catalog: Catalog) -> list[str]:
    return [spec.id for spec in catalog.workers.values()]
