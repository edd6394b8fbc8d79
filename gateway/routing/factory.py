"""Chooses the kind of worker for a preset. The pool's tests hand it a fake of this class."""

import math
from collections.abc import Callable, Sequence

from backends.placement.declared import place_command
from backends.placement.outcome import Outcome, check_load
from backends.placement.plan import Placement, place
from backends.spec import WorkerSpec
from backends.threads import in_background
from backends.workers.attached import AttachedWorker
from backends.workers.command import CommandWorker
from backends.workers.prompts.disk import DiskStore
from backends.workers.started import StartedWorker
from backends.workers.worker import Worker
from gateway.routing.replica import Replica
from gateway.settings import Settings


class WorkerFactory:
    """Owns the store of prompt caches, which all workers share."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        size = settings.slot_cache_mib << 20
        keep_seconds = settings.slot_cache_days * 24 * 3600 or math.inf
        self.store = DiskStore(settings.cache, size, settings.slot_save_seconds, keep_seconds)

    async def place(self, spec: WorkerSpec) -> Placement:
        """Fetch a worker's program and files, choose its devices and estimate its memory."""
        settings = self._settings
        limit = settings.memory_limit_mib << 20 or None
        placer = place_command if spec.command else place
        return await in_background(
            lambda: placer(settings.cache, spec, settings.llama_server, limit)
        )

    async def check(
        self, placement: Placement, worker: Worker, neighbours: Sequence[str]
    ) -> Outcome:
        """What a worker that we started was given, beside these other models on its GPUs."""
        pid, log, context = worker.pid, worker.log, worker.props.context_size
        assert pid
        return await in_background(lambda: check_load(placement, pid, log, context, neighbours))

    def make(
        self,
        spec: WorkerSpec,
        placement: Placement | None,
        replica: Replica,
        on_loading: Callable[[], None],
    ) -> Worker:
        """A worker that has not been started. An attached one has no placement.

        `on_loading` is called whenever an attached server answers that it is still loading.
        """
        stall_seconds = self._settings.stall_seconds
        if spec.urls:
            return AttachedWorker(spec, replica.url, stall_seconds, on_loading)
        if spec.command:
            return CommandWorker(spec, replica.log, stall_seconds)
        assert placement
        return StartedWorker(spec, placement, replica.log, self.store, stall_seconds)
