"""One life of each replica: placed, started, supervised and stopped."""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

from backends.attached import AttachedWorker
from backends.errors import BackendError, TooLarge
from backends.placement import Memory, Placement, correct, is_out_of_memory, place
from backends.slots import SlotStore
from backends.started import StartedWorker
from backends.threads import in_background
from backends.worker import Worker
from gateway.chat.errors import GatewayError
from gateway.routing import discovery
from gateway.routing.group import Group, Seat
from gateway.routing.policy import State
from gateway.routing.supervision import supervise
from gateway.settings import Settings

logger = logging.getLogger(__name__)
STABLE_SECONDS = 60
"""A worker that has run this long has left its earlier failures behind."""


def crash_loop_error(group: Group) -> GatewayError:
    wait = math.ceil(max(min(seat.retry_at for seat in group.seats) - time.monotonic(), 1))
    message = f"The worker of {group.spec.id!r} is in a crash loop, and is next tried in {wait} s. {group.failure}"
    return GatewayError(503, message, code="crash_loop", headers={"retry-after": str(wait)})


class Lives:
    def __init__(
        self,
        settings: Settings,
        changed: Callable[[], None],
        see_memory: Callable[[Mapping[str, Memory]], None],
        on_load: Callable[[str, float], None],
    ) -> None:
        self._settings = settings
        self._changed = changed
        self._see_memory = see_memory
        self._on_load = on_load
        self._following: dict[Group, asyncio.Task[None]] = {}
        self._slots = SlotStore(settings.slot_cache_mib << 20) if settings.slot_cache_mib else None

    def place(self, group: Group) -> None:
        """Fetch what it needs and size it. This comes first, so that nothing is evicted for a model that cannot run."""
        if not group.placing:
            group.placing = asyncio.create_task(self._place(group))

    def start(self, group: Group, seat: Seat) -> None:
        seat.state = State.LOADING
        unresolved = seat.source and not seat.url
        seat.life = asyncio.create_task(self._find(group, seat) if unresolved else self._live(group, seat))
        if group.names and group not in self._following:
            self._following[group] = asyncio.create_task(self._follow(group))

    def stop(self, group: Group, reason: str) -> None:
        logger.info("unloading %s (%s)", group.spec.id, reason)
        group.counts[f"eviction:{reason}"] += 1
        group.leave_after = None
        for seat in group.seats:
            seat.wanted = False
            if seat.state is State.LOADED:
                seat.state = State.UNLOADING
                seat.alert.set()

    async def end_all(self, groups: Iterable[Group]) -> None:
        tasks = [task for group in groups for task in (group.placing, *(seat.life for seat in group.seats)) if task]
        tasks += self._following.values()
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _find(self, group: Group, seat: Seat) -> None:
        """The life of a seat whose name has no address yet."""
        if urls := await discovery.resolve(seat.source):
            group.reseat(seat.source, urls)
        if seat.url:
            self._changed()
            await self._live(group, seat)
        else:
            self._failed_to_load(group, [seat], BackendError(f"{seat.source} resolves to no address."))
            self._changed()

    async def _follow(self, group: Group) -> None:
        """Keep the seats in step with DNS, from the group's first use on."""
        while group.active or not group.retired:
            await asyncio.sleep(discovery.RESOLVE_SECONDS)
            for source in group.names:
                if (urls := await discovery.resolve(source)) is not None:
                    group.reseat(source, urls)
                    self._changed()
        del self._following[group]

    async def _placement(self, group: Group) -> Placement:
        settings = self._settings
        limit = settings.memory_limit_mib << 20 or None
        return await in_background(lambda: place(group.spec, settings.llama_server, limit))

    async def _place(self, group: Group) -> None:
        try:
            group.placement = await self._placement(group)
            group.needs = group.placement.needs
            self._see_memory(group.placement.memory)
        except Exception as error:
            self._failed_to_load(group, group.seats, error)
        finally:
            group.placing = None
            self._changed()

    def _new_worker(self, group: Group, seat: Seat) -> Worker:
        stall_seconds = self._settings.stall_seconds
        if group.spec.urls:
            return AttachedWorker(group.spec, seat.url, stall_seconds)
        assert group.placement
        return StartedWorker(group.spec, group.placement, seat.index, seat.log, self._slots, stall_seconds)

    async def _live(self, group: Group, seat: Seat) -> None:
        worker = seat.worker = self._new_worker(group, seat)
        lost: str | None = None
        try:
            await self._load(group, seat, worker)
            lost = await supervise(seat, worker, self._settings.hang_seconds, self._changed)
            if lost:
                self._lost(group, seat, lost)
            elif not group.retired:
                await worker.save_cache()
        except Exception as error:
            self._failed_to_load(group, [seat], error)
        finally:
            seat.state = State.UNLOADING
            try:
                await worker.stop(force=lost is not None)
            finally:
                seat.state, seat.worker, seat.doubted, seat.stalled = State.UNLOADED, None, False, False
                if group.state is State.UNLOADED:
                    group.placement = group.needs = group.leave_after = None
                self._changed()

    async def _load(self, group: Group, seat: Seat, worker: Worker) -> None:
        began, name = time.monotonic(), group.spec.id
        logger.log(logging.DEBUG if group.spec.urls else logging.INFO, "loading %s", name)
        placement = group.placement
        if placement and placement.devices:
            # What a load takes of a GPU shows as a drop in free memory, which evictions have changed since.
            placement = replace(placement, memory=(await self._placement(group)).memory)
        await worker.start()
        if placement and (pid := worker.pid):
            log = worker.log
            group.needs = await in_background(lambda: correct(placement, pid, log))
        group.loaded_at = group.last_used = time.monotonic()
        logger.info("loaded %s in %.1f s", name, group.loaded_at - began)
        group.counts["load"] += 1
        self._on_load(name, group.loaded_at - began)
        group.counts["restart"] += seat.wanted and seat.failure is not None
        group.context_size, group.info, group.alone = worker.props.context_size, worker.info, False
        seat.state, seat.failure, seat.wanted = State.LOADED, None, False
        self._changed()

    def _lost(self, group: Group, seat: Seat, cause: str) -> None:
        logger.error("lost %s: %s", group.spec.id, cause)
        now = time.monotonic()
        if now - group.loaded_at > STABLE_SECONDS:
            seat.failures = 0
        seat.state, seat.wanted = State.UNLOADING, group.leave_after is None
        group.note_failure(seat, cause, now)
        if group.crash_looping:
            group.refuse_all(crash_loop_error(group))

    def _failed_to_load(self, group: Group, seats: list[Seat], error: Exception) -> None:
        name = group.spec.id
        if not group.spec.urls or not seats[0].failures:
            logger.error("cannot load %s: %s", name, error, exc_info=not isinstance(error, BackendError))
        others = any(seat.state in (State.LOADING, State.LOADED) for seat in group.seats if seat not in seats)
        if group.placement and not others and not group.alone and is_out_of_memory(str(error)):
            logger.warning("%s ran out of memory; making all the room there is and trying once more", name)
            group.alone = True
            return
        group.alone = False
        for seat in seats:
            seat.state = State.UNLOADING if seat.worker else State.UNLOADED
            seat.wanted = seat.wanted or bool(group.spec.urls)
            group.note_failure(seat, str(error), time.monotonic())
        if not others:
            status, code = (503, "model_too_large") if isinstance(error, TooLarge) else (502, "model_load_failed")
            group.refuse_all(GatewayError(status, f"Cannot load {name!r}: {error}", code=code))
