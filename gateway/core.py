"""The long-lived parts of a running gateway."""

import asyncio
import contextlib
from collections.abc import Coroutine, Iterable, Sequence
from typing import Any

from backends.job import cancel_jobs
from backends.programs.advice import slow_build_notices
from backends.spec import WorkerSpec
from gateway.access.caller import Caller
from gateway.access.keys import Keys
from gateway.chat.errors import GatewayError, bad_request
from gateway.chat.trace import Trace
from gateway.cluster.cluster import Cluster
from gateway.observe.inspector import Inspector
from gateway.observe.metrics import Metrics
from gateway.observe.workers import StateCollector
from gateway.presets.catalog import Catalog
from gateway.presets.configured import configured_catalog
from gateway.presets.model import Preset
from gateway.presets.watch import PresetWatch
from gateway.routing.policy import State
from gateway.routing.pool import Pool
from gateway.sandbox.parent import Sandbox
from gateway.settings import Settings


class Gateway:
    def __init__(
        self, settings: Settings, catalog: Catalog, worker_args: Sequence[str] = ()
    ) -> None:
        self.settings = settings
        self.catalog = catalog
        self.keys = Keys(settings)
        self.sandbox = Sandbox()
        self.metrics = Metrics()
        self.inspector = Inspector(settings.capture)
        self.pool = Pool(settings, catalog.workers.values(), self.metrics.record_load)
        watched = [path for path in (settings.models_preset, settings.models_dir) if path]
        self.watch = PresetWatch(
            watched, lambda: configured_catalog(settings, worker_args), catalog, self._apply
        )
        self.cluster = Cluster(self)
        self._tasks: set[asyncio.Task[None]] = set()
        self.metrics.expect(catalog.presets)
        self.metrics.watch(StateCollector(lambda: self.pool.deployments, self._preset_faults))

    def _preset_faults(self) -> tuple[int, bool]:
        return sum(problem.severity == "error" for problem in self.catalog.problems), bool(
            self.watch.error
        )

    def slow_builds(self) -> list[str]:
        """What users should hear about the programs that run their models. It blocks."""
        specs = [preset.worker for preset in self.catalog.presets.values() if not preset.disabled]
        running = [
            deployment.placement.binary
            for deployment in self.pool.deployments
            if deployment.placement
        ]
        return slow_build_notices(self.settings.cache, specs, self.settings.llama_server, running)

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        """Run this until it ends or the gateway closes."""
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

    async def load(self, specs: Iterable[WorkerSpec]) -> None:
        for spec in specs:
            with contextlib.suppress(
                GatewayError
            ):  # the pool has logged it, and /v1/models shows it
                await self.pool.load(spec)

    def _apply(self, catalog: Catalog) -> None:
        old = self.catalog
        running = {
            name
            for name, preset in old.presets.items()
            if self.pool.deployment(preset.worker).state is State.LOADED
        }
        known = {spec.load_key for spec in old.workers.values()}
        self.catalog = catalog
        self.metrics.expect(catalog.presets)
        self.pool.configure(catalog.workers.values())
        changed = [
            preset for preset in catalog.presets.values() if preset.worker.load_key not in known
        ]
        due = {
            p.worker.id: p.worker
            for p in changed
            if not p.disabled and (p.name in running or p.worker.load_on_startup)
        }
        self.spawn(self._load_when_drained(list(due.values())))

    async def _load_when_drained(self, specs: list[WorkerSpec]) -> None:
        await self.pool.until(
            lambda: not any(deployment.retired for deployment in self.pool.deployments)
        )
        await self.load(spec for spec in specs if not self.pool.deployment(spec).retired)

    def find(self, name: str, caller: Caller) -> Preset:
        """The preset that a client means."""
        presets = self.catalog.presets
        if not name and len(presets) != 1:
            raise bad_request("Name a model in `model`. GET /v1/models lists them.", "model")
        preset = self.catalog.find(name) if name else next(iter(presets.values()))
        if preset is None:
            near = [known for known in self.catalog.near(name[:200]) if caller.may_use(known)]
            some = [known for known in presets if caller.may_use(known)][:10]
            hint = (
                f"Did you mean {', '.join(near)}?" if near else f"Models include {', '.join(some)}."
            )
            raise GatewayError(
                404,
                f"There is no model {name[:200]!r}. {hint}",
                code="model_not_found",
                param="model",
            )
        if not caller.may_use(preset.name):
            raise GatewayError(
                403,
                f"This key may not use {preset.name!r}.",
                code="model_not_allowed",
                param="model",
            )
        return preset

    def resolve(self, name: str, caller: Caller, trace: Trace) -> list[Preset]:
        """The preset that a client means and then its fallbacks, less those that are disabled."""
        chain = {(first := self.find(name, caller)).name: first}
        preset: Preset | None = first
        while preset and preset.profile.fallback:
            preset = self.catalog.find(preset.profile.fallback)
            preset = (
                None
                if not preset or preset.name in chain
                else chain.setdefault(preset.name, preset)
            )
        usable = [
            preset
            for preset in chain.values()
            if not preset.disabled and caller.may_use(preset.name)
        ]
        trace.model = (usable or [first])[0].name
        trace.fell_back = trace.model != first.name
        if not usable:
            raise GatewayError(
                503, f"Model {first.name!r} is disabled: {first.disabled}", code="model_disabled"
            )
        return usable
