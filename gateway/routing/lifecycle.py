"""Runs a replica's worker: places it, starts it, supervises it and stops it."""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Collection, Mapping
from functools import partial

from backends.errors import BackendError, TooLarge
from backends.job import OWNER
from backends.placement.load_log import is_out_of_memory
from backends.placement.outcome import Outcome
from backends.placement.plan import Placement
from backends.workers.worker import Worker
from gateway.chat.errors import NO_RETRY, Unavailable
from gateway.routing import discovery
from gateway.routing.deployment import Deployment
from gateway.routing.factory import WorkerFactory
from gateway.routing.policy import State
from gateway.routing.replica import Replica
from gateway.routing.states import Event
from gateway.routing.supervision import self_test, supervise, unless_stopped

logger = logging.getLogger(__name__)
STABLE_SECONDS = 60
"""Once a worker has run this long, its earlier failures do not count towards a crash loop."""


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
    """Owns the tasks that place and run workers, and that watch DNS. The policy says what runs."""

    def __init__(
        self,
        factory: WorkerFactory,
        hang_seconds: float,
        on_change: Callable[[], None],
        choose: Callable[[Deployment, Placement], Placement],
        neighbours: Callable[[Deployment], Mapping[str, int]],
        on_load: Callable[[str, float], None],
        on_failed_load: Callable[[Deployment, str], None],
    ) -> None:
        self._factory = factory
        self._hang_seconds = hang_seconds
        self._on_change = on_change
        self._choose = choose
        self._neighbours = neighbours
        self._on_load = on_load
        self._on_failed_load = on_failed_load
        self._is_closing = False
        self._dns_watches: dict[Deployment, asyncio.Task[None]] = {}

    def place(self, deployment: Deployment) -> None:
        """Fetch the worker's files and estimate its memory, in the background.

        This comes first, so that nothing is evicted for a model that cannot run.
        """
        if not deployment.placing:
            deployment.placing = asyncio.create_task(self._place(deployment))

    def start(self, deployment: Deployment, replica: Replica) -> None:
        replica.begin_load(time.monotonic())
        replica.task = asyncio.create_task(self._run(deployment, replica))
        if deployment.dns_names and deployment not in self._dns_watches:
            self._dns_watches[deployment] = asyncio.create_task(self._watch_dns(deployment))

    def stop(self, deployment: Deployment, reason: str) -> None:
        logger.info("unloading %s (%s)", deployment.spec.id, reason)
        deployment.counts[f"eviction:{reason}"] += 1
        if reason == "room":
            deployment.evicted_at = time.monotonic()
        deployment.unload_cutoff = None
        deployment.cancel_restarts()
        deployment.crashes.unblock_all()
        for replica in deployment.replicas:
            if replica.state in (State.LOADING, State.LOADED):
                replica.notify(Event.STOP)
                # A reload would forget a client's idle limit, so such a model waits for a request.
                replica.auto_start = reason == "squeezed" and deployment.keep_alive is None

    async def close(self, deployments: Collection[Deployment]) -> None:
        self._is_closing = True
        workers = [replica.worker for each in deployments for replica in each.replicas]
        caches = [worker.prompts for worker in workers if worker and worker.prompts]
        await asyncio.gather(*(cache.save_all() for cache in caches), return_exceptions=True)
        tasks = [
            task
            for deployment in deployments
            for task in (deployment.placing, *(replica.task for replica in deployment.replicas))
            if task
        ]
        tasks += self._dns_watches.values()
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _resolve(self, deployment: Deployment, replica: Replica) -> None:
        """Look up the address of a replica that has only a DNS name so far."""
        if urls := await discovery.resolve(replica.source):
            deployment.set_addresses(replica.source, urls)
        if not replica.url:
            raise BackendError(f"{replica.source} resolves to no address.")
        self._on_change()

    async def _watch_dns(self, deployment: Deployment) -> None:
        """Keep the replicas in step with DNS, from the deployment's first use on."""
        while deployment.active or not deployment.retired:
            await asyncio.sleep(discovery.RESOLVE_SECONDS)
            for source in deployment.dns_names:
                if (urls := await discovery.resolve(source)) is not None:
                    deployment.set_addresses(source, urls)
                    self._on_change()
        del self._dns_watches[deployment]

    async def _place(self, deployment: Deployment) -> None:
        OWNER.set(deployment.spec.id)
        began = time.monotonic()
        try:
            if deployment.changed_files:
                await deployment.changed_files.settle()
                deployment.changed_files = None
            placement = await self._factory.place(deployment.spec)
            deployment.placement = self._choose(deployment, placement)
            deployment.needs = deployment.placement.needs
        except Exception as error:
            self._failed_to_load(deployment, deployment.replicas, error)
            deployment.unload_cutoff = None
        finally:
            deployment.placing, deployment.fetch_seconds = None, time.monotonic() - began
            self._on_change()

    def _note_still_loading(self, replica: Replica) -> None:
        if not replica.reports_loading:
            replica.reports_loading = True
            self._on_change()

    async def _run(self, deployment: Deployment, replica: Replica) -> None:
        """One worker, from its load to its stop."""
        lost: str | None = None
        try:
            await unless_stopped(replica, self._load(deployment, replica))
            if replica.state is not State.LOADING or self._is_closing:
                return
            worker = replica.worker
            assert worker
            self._loaded(deployment, replica, worker)
            lost = await supervise(replica, worker, self._hang_seconds, self._on_change)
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
                replica.worker, replica.outcome = None, Outcome()
                if deployment.state is State.UNLOADED:
                    deployment.squeezed_by = 0
                    deployment.placement = deployment.needs = deployment.unload_cutoff = None
                self._on_change()

    async def _load(self, deployment: Deployment, replica: Replica) -> None:
        level = logging.DEBUG if deployment.spec.urls else logging.INFO
        logger.log(level, "loading %s", deployment.spec.id)
        if replica.source and not replica.url:
            await self._resolve(deployment, replica)
        placement, on_loading = deployment.placement, partial(self._note_still_loading, replica)
        worker = self._factory.make(deployment.spec, placement, replica, on_loading)
        replica.worker = worker
        neighbours = dict(self._neighbours(deployment))
        await worker.files.open()
        await worker.start()
        if replica.needs_self_test:
            await self_test(worker)
            replica.needs_self_test = False
        if placement and not deployment.spec.command:
            # One that began to load meanwhile may have taken its memory first.
            neighbours |= self._neighbours(deployment)
            replica.outcome = await self._factory.check(placement, worker, list(neighbours))
            deployment.needs = replica.outcome.needs
            if shortfall := replica.outcome.shortfall:
                logger.warning("%s: %s", deployment.spec.id, shortfall.warning)
                if shortfall.cause == "neighbours":
                    deployment.squeezed_by = sum(neighbours.values())

    def _loaded(self, deployment: Deployment, replica: Replica, worker: Worker) -> None:
        began, name = replica.loading_since, deployment.spec.id
        deployment.loaded_at = deployment.last_used = time.monotonic()
        deployment.load_seconds = deployment.fetch_seconds + deployment.loaded_at - began
        logger.info("loaded %s in %.1f s", name, deployment.loaded_at - began)
        deployment.counts["load"] += 1
        self._on_load(name, deployment.loaded_at - began)
        if replica.auto_start and replica.failure is not None:
            deployment.counts["restart"] += 1
        deployment.context_size = worker.props.context_size
        deployment.info = worker.info
        deployment.needs_exclusive_memory = False
        replica.failure = None
        replica.auto_start = False
        replica.on(Event.LOAD_FINISHED)
        self._on_change()

    def _files_changed(self, deployment: Deployment, worker: Worker, was_lost: bool) -> None:
        """This counts as no failure. All replicas stop, so that the new files are placed afresh."""
        logger.warning("the files of %s have changed, so it is loaded again", deployment.spec.id)
        deployment.changed_files = worker.files
        deployment.crashes.unblock_all()
        for replica in deployment.replicas:
            replica.auto_start = deployment.spec.pin and not deployment.retired
            if was_lost:
                replica.mark_broken("its files have changed")

    def _lost(self, deployment: Deployment, replica: Replica, cause: str) -> None:
        logger.error("lost %s: %s", deployment.spec.id, cause)
        if replica.worker and replica.worker.prompts:
            replica.worker.prompts.run.was_lost = True
        now = time.monotonic()
        if now - deployment.loaded_at > STABLE_SECONDS:
            replica.failures = 0
        replica.on(Event.STOP)
        replica.auto_start = deployment.unload_cutoff is None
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
                replica.auto_start = True
            deployment.note_failure(replica, str(error), time.monotonic())
        if not others_run:
            self._on_failed_load(deployment, str(error))
            deployment.admission.refuse_all(_load_error(name, error, bool(deployment.spec.urls)))
