"""One life of each replica: placed, started, supervised and stopped."""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import partial

from backends.errors import BackendError, TooLarge
from backends.hardware.memory import Memory
from backends.job import OWNER
from backends.placement.plan import is_out_of_memory, measure
from backends.threads import in_background
from backends.workers.worker import Worker
from gateway.chat.errors import NO_RETRY, Unavailable
from gateway.routing import discovery
from gateway.routing.deployment import Deployment
from gateway.routing.factory import WorkerFactory
from gateway.routing.policy import State
from gateway.routing.replica import Replica
from gateway.routing.states import Event
from gateway.routing.supervision import supervise, trial, unless_stopped

logger = logging.getLogger(__name__)
STABLE_SECONDS = 60
"""A worker that has run this long has left its earlier failures behind."""


def crash_loop_error(deployment: Deployment) -> Unavailable:
    wait = math.ceil(max(deployment.retry_at - time.monotonic(), 1))
    message = (
        f"The worker of {deployment.spec.id!r} is in a crash loop, and is next tried in {wait} s. "
        f"{deployment.failure}"
    )
    return Unavailable(503, message, code="crash_loop", headers={"retry-after": str(wait)})


def _load_error(name: str, cause: Exception, is_attached: bool) -> Unavailable:
    message = f"Cannot load {name!r}: {cause}"
    if isinstance(cause, TooLarge):
        return Unavailable(503, message, code="model_too_large")
    headers = {} if is_attached else NO_RETRY  # Someone else's server may be back in a moment.
    return Unavailable(502, message, code="model_load_failed", headers=headers)


class Lifecycle:
    """Owns the tasks that place, run and follow workers. It decides nothing about who runs."""

    def __init__(
        self,
        factory: WorkerFactory,
        hang_seconds: float,
        changed: Callable[[], None],
        see_memory: Callable[[Mapping[str, Memory]], None],
        on_load: Callable[[str, float], None],
        on_failed_load: Callable[[Deployment, str], None],
    ) -> None:
        self._factory = factory
        self._hang_seconds = hang_seconds
        self._changed = changed
        self._see_memory = see_memory
        self._on_load = on_load
        self._on_failed_load = on_failed_load
        self._ending = False
        self._following: dict[Deployment, asyncio.Task[None]] = {}

    def place(self, deployment: Deployment) -> None:
        """Fetch what it needs and size it.

        This comes first, so that nothing is evicted for a model that cannot run.
        """
        if not deployment.placing:
            deployment.placing = asyncio.create_task(self._place(deployment))

    def start(self, deployment: Deployment, replica: Replica) -> None:
        replica.begin_load(time.monotonic())
        replica.life = asyncio.create_task(self._live(deployment, replica))
        if deployment.dns_names and deployment not in self._following:
            self._following[deployment] = asyncio.create_task(self._follow(deployment))

    def stop(self, deployment: Deployment, reason: str) -> None:
        logger.info("unloading %s (%s)", deployment.spec.id, reason)
        deployment.counts[f"eviction:{reason}"] += 1
        if reason == "room":
            deployment.yielded_at = time.monotonic()
        deployment.leave_after = None
        deployment.cancel_restarts()
        deployment.crashes.pardon()
        for replica in deployment.replicas:
            if replica.state in (State.LOADING, State.LOADED):
                replica.alert_to(Event.STOP)

    async def end_all(self, deployments: Collection[Deployment]) -> None:
        self._ending = True
        workers = [replica.worker for each in deployments for replica in each.replicas]
        caches = [worker.prompts for worker in workers if worker and worker.prompts]
        await asyncio.gather(*(cache.save_all() for cache in caches), return_exceptions=True)
        tasks = [
            task
            for deployment in deployments
            for task in (deployment.placing, *(replica.life for replica in deployment.replicas))
            if task
        ]
        tasks += self._following.values()
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _find(self, deployment: Deployment, replica: Replica) -> None:
        """Give an address to a replica that so far stands only for a name."""
        if urls := await discovery.resolve(replica.source):
            deployment.set_addresses(replica.source, urls)
        if not replica.url:
            raise BackendError(f"{replica.source} resolves to no address.")
        self._changed()

    async def _follow(self, deployment: Deployment) -> None:
        """Keep the replicas in step with DNS, from the deployment's first use on."""
        while deployment.active or not deployment.retired:
            await asyncio.sleep(discovery.RESOLVE_SECONDS)
            for source in deployment.dns_names:
                if (urls := await discovery.resolve(source)) is not None:
                    deployment.set_addresses(source, urls)
                    self._changed()
        del self._following[deployment]

    async def _place(self, deployment: Deployment) -> None:
        OWNER.set(deployment.spec.id)
        began = time.monotonic()
        try:
            if deployment.changed_files:
                await deployment.changed_files.settle()
                deployment.changed_files = None
            deployment.placement = await self._factory.place(deployment.spec)
            deployment.needs = deployment.placement.needs
            self._see_memory(deployment.placement.memory)
        except Exception as error:
            self._failed_to_load(deployment, deployment.replicas, error)
            deployment.leave_after = None
        finally:
            deployment.placing, deployment.fetch_seconds = None, time.monotonic() - began
            self._changed()

    def _says_loading(self, replica: Replica) -> None:
        if not replica.says_loading:
            replica.says_loading = True
            self._changed()

    async def _live(self, deployment: Deployment, replica: Replica) -> None:
        lost: str | None = None
        try:
            await unless_stopped(replica, self._load(deployment, replica))
            if replica.state is not State.LOADING or self._ending:
                return
            worker = replica.worker
            assert worker
            self._loaded(deployment, replica, worker)
            lost = await supervise(replica, worker, self._hang_seconds, self._changed)
            if await worker.files.are_outdated():
                self._files_changed(deployment, worker, was_lost=lost is not None)
            elif lost:
                self._lost(deployment, replica, lost)
            elif worker.prompts:
                await worker.prompts.save_all()
        except Exception as error:
            self._failed_to_load(deployment, [replica], error)
        finally:
            replica.on(Event.STOP)
            try:
                if replica.worker:
                    await replica.worker.stop(force=lost is not None)
                    await replica.worker.files.close()
            finally:
                replica.on(Event.STOPPED)
                replica.worker = None
                if deployment.state is State.UNLOADED:
                    deployment.placement = deployment.needs = deployment.leave_after = None
                self._changed()

    async def _load(self, deployment: Deployment, replica: Replica) -> None:
        level = logging.DEBUG if deployment.spec.urls else logging.INFO
        logger.log(level, "loading %s", deployment.spec.id)
        if replica.source and not replica.url:
            await self._find(deployment, replica)
        placement, on_loading = deployment.placement, partial(self._says_loading, replica)
        worker = self._factory.make(deployment.spec, placement, replica, on_loading)
        replica.worker = worker
        if placement and placement.devices:
            # A load is measured as a drop in free GPU memory, which evictions have changed since.
            placement = replace(
                placement, memory=(await self._factory.place(deployment.spec)).memory
            )
        await worker.files.open()
        await worker.start()
        if replica.needs_trial:
            await trial(worker)
            replica.needs_trial = False
        if placement and not deployment.spec.command and (pid := worker.pid):
            log = worker.log
            deployment.needs = await in_background(lambda: measure(placement, pid, log))

    def _loaded(self, deployment: Deployment, replica: Replica, worker: Worker) -> None:
        began, name = replica.loading_since, deployment.spec.id
        deployment.loaded_at = deployment.last_used = time.monotonic()
        deployment.load_seconds = deployment.fetch_seconds + deployment.loaded_at - began
        logger.info("loaded %s in %.1f s", name, deployment.loaded_at - began)
        deployment.counts["load"] += 1
        self._on_load(name, deployment.loaded_at - began)
        if replica.wanted and replica.failure is not None:
            deployment.counts["restart"] += 1
        deployment.context_size = worker.props.context_size
        deployment.info = worker.info
        deployment.needs_exclusive_memory = False
        replica.failure = None
        replica.wanted = False
        replica.on(Event.LOAD_FINISHED)
        self._changed()

    def _files_changed(self, deployment: Deployment, worker: Worker, was_lost: bool) -> None:
        """This is no failure. All replicas go, so that the new file is checked and sized first."""
        logger.warning("the files of %s have changed, so it is loaded again", deployment.spec.id)
        deployment.changed_files = worker.files
        deployment.crashes.pardon()
        for replica in deployment.replicas:
            replica.wanted = deployment.spec.pin and not deployment.retired
            if was_lost:
                replica.condemn("its files have changed")

    def _lost(self, deployment: Deployment, replica: Replica, cause: str) -> None:
        logger.error("lost %s: %s", deployment.spec.id, cause)
        if replica.worker and replica.worker.prompts:
            replica.worker.prompts.run.was_lost = True
        now = time.monotonic()
        if now - deployment.loaded_at > STABLE_SECONDS:
            replica.failures = 0
        replica.on(Event.STOP)
        replica.wanted = deployment.leave_after is None
        deployment.note_failure(replica, cause, now)
        if deployment.crash_looping:
            deployment.admission.refuse_all(crash_loop_error(deployment))

    def _failed_to_load(
        self, deployment: Deployment, replicas: list[Replica], error: Exception
    ) -> None:
        name = deployment.spec.id
        if not deployment.spec.urls or not replicas[0].failures:
            logger.error(
                "cannot load %s: %s", name, error, exc_info=not isinstance(error, BackendError)
            )
        others_run = any(
            replica.state in (State.LOADING, State.LOADED)
            for replica in deployment.replicas
            if replica not in replicas
        )
        out_of_memory = deployment.placement is not None and is_out_of_memory(str(error))
        if out_of_memory and not others_run and not deployment.needs_exclusive_memory:
            logger.warning(
                "%s ran out of memory; making all the room there is and trying once more", name
            )
            deployment.needs_exclusive_memory = True
            return
        deployment.needs_exclusive_memory = False
        for replica in replicas:
            if deployment.spec.urls:
                replica.wanted = True
            deployment.note_failure(replica, str(error), time.monotonic())
        if not others_run:
            self._on_failed_load(deployment, str(error))
            deployment.admission.refuse_all(_load_error(name, error, bool(deployment.spec.urls)))
