"""One worker's replicas and its queue. Only this package changes them."""

import asyncio
import math
from collections import Counter
from collections.abc import Mapping
from itertools import count

from backends.errors import FilesChanged
from backends.gguf.info import ModelInfo
from backends.placement.plan import Placement
from backends.spec import WorkerSpec
from backends.workers.files import ModelFiles
from backends.workers.worker import Worker
from gateway.chat.request import PRIORITIES
from gateway.routing.admission import Admission
from gateway.routing.crashes import CrashRecord
from gateway.routing.discovery import DNS_PREFIX
from gateway.routing.policy import DeploymentView, ReplicaView, State
from gateway.routing.replica import Replica
from gateway.routing.states import Event

CRASH_LOOP = 5
"""This many failures, with no answer finished between them, are a crash loop."""
FIRST_BACK_OFF, MAX_BACK_OFF, MAX_ATTACH_BACK_OFF = 0.25, 30, 4
STATE_PRECEDENCE = (State.LOADED, State.LOADING, State.UNLOADING, State.UNLOADED)
"""A deployment shows the first of these that one of its replicas is in."""


class Deployment:
    """Owns one worker's replicas, and the admission of requests to them."""

    def __init__(self, spec: WorkerSpec) -> None:
        self.spec = spec
        self.dns_names = [url for url in spec.urls if url.startswith(DNS_PREFIX)]
        attached = [
            Replica(index, url, "" if url in self.dns_names else url)
            for index, url in enumerate(spec.urls)
        ]
        self.replicas = attached or [Replica(index) for index in range(spec.replicas)]
        self.placement: Placement | None = None
        self.placing: asyncio.Task[None] | None = None
        self.needs: Mapping[str, int] | None = None
        """Bytes for each replica, by memory pool: first the estimate, then the measurement."""
        self.needs_exclusive_memory = False
        self.squeezed_by = 0
        """The bytes that other models held on its GPUs, if its last load lost something to them."""
        self.retired = False
        """An edit has removed its preset, so it stops once its requests have ended."""
        self.unload_cutoff: float | None = None
        """If set, it stops once it has served the requests that arrived by this time."""
        self.unload_asked_at = -math.inf
        self.keep_alive: float | None = None
        """An idle limit in seconds from a client, which replaces the preset's until an unload."""
        self.loaded_at = self.last_used = self.evicted_at = 0.0
        self.fetch_seconds = self.load_seconds = 0.0
        """How long the last load took. `load_seconds` includes `fetch_seconds`."""
        self.context_size: int | None = None
        self.info: ModelInfo | None = None
        self.counts: Counter[str] = Counter()
        self.admission = Admission(self.replicas)
        self.crashes = CrashRecord()
        self.changed_files: ModelFiles | None = None
        """Files that changed under the last worker. The next load waits until writing ends."""

    @property
    def state(self) -> State:
        states = {replica.state for replica in self.replicas}
        if self.placing:
            states.add(State.LOADING)
        return next(state for state in STATE_PRECEDENCE if state in states)

    @property
    def sole_worker(self) -> Worker | None:
        """The worker that any request would get, if there is one replica and it is ready."""
        if len(self.replicas) == 1 and self.replicas[0].ready:
            return self.replicas[0].worker
        return None

    @property
    def memory(self) -> dict[str, int]:
        """Bytes for each replica by memory pool, with each byte in only one of them."""
        return self.placement.counted_once(self.needs) if self.placement and self.needs else {}

    @property
    def waiting(self) -> int:
        return self.admission.waiting

    @property
    def failure(self) -> str | None:
        if self.state is State.LOADED:
            return None
        return next((replica.failure for replica in self.replicas if replica.failure), None)

    @property
    def retry_at(self) -> float:
        return min(replica.retry_at for replica in self.replicas)

    @property
    def crash_looping(self) -> bool:
        return not self.spec.urls and all(
            replica.failures >= CRASH_LOOP for replica in self.replicas
        )

    @property
    def active(self) -> bool:
        return bool(
            self.waiting
            or self.state is not State.UNLOADED
            or any(replica.auto_start for replica in self.replicas)
        )

    @property
    def idle_limit(self) -> float:
        if self.spec.urls:
            return math.inf
        if self.keep_alive is not None:
            return self.keep_alive
        return self.spec.sleep_idle_seconds if self.spec.sleep_idle_seconds > 0 else math.inf

    def view(self) -> "DeploymentView[Deployment]":
        spec, lanes = self.spec, self.admission.lane_names
        return DeploymentView(
            key=self,
            replicas=[
                ReplicaView(replica.state, replica.auto_start, replica.retry_at, replica.is_overdue)
                for replica in self.replicas
            ],
            needs=self.needs,
            margins=self.placement.margins if self.placement else {},
            moves_layers=bool(self.placement and self.placement.moves_layers),
            squeezed_by=self.squeezed_by,
            attached=bool(spec.urls),
            pinned=spec.pin and not self.retired,
            needs_exclusive_memory=self.needs_exclusive_memory,
            busy=sum(replica.leases for replica in self.replicas),
            waiting_since=self.admission.waiting_since,
            waiting_keys=frozenset(key for key, _ in lanes),
            rank=min((PRIORITIES.index(priority) for _, priority in lanes), default=0),
            evicted_at=self.evicted_at,
            loaded_at=self.loaded_at,
            last_used=self.last_used,
            idle_limit=self.idle_limit,
            unload_cutoff=math.inf if self.retired else self.unload_cutoff,
        )

    async def unload_if_files_changed(self, arrival: float) -> None:
        """Make sure that a request which came at `arrival` is answered from the current files.

        Earlier requests finish on the old worker, unless its weights were overwritten in place.
        """
        for replica in list(self.replicas):
            worker = replica.worker
            if not (replica.ready and worker and await worker.files.are_outdated()):
                continue
            self.crashes.unblock_all()
            try:
                await worker.files.check()
            except FilesChanged as change:
                if replica.worker is worker:
                    replica.mark_broken(str(change))
            else:
                if replica.worker is worker:
                    self.unload_cutoff = self.unload_cutoff or math.nextafter(arrival, 0)

    def cancel_restarts(self) -> None:
        for replica in self.replicas:
            replica.auto_start = False

    def set_addresses(self, source: str, urls: list[str]) -> None:
        """Keep one replica for each address of the DNS name `source`.

        A name with no address keeps one replica, whose failed load gives requests their error.
        """
        auto_start = self.active and self.unload_cutoff is None and not self.retired
        listed = urls or [""]
        by_url = {replica.url: replica for replica in self.replicas if replica.source == source}
        for url in listed:
            if url in by_url:
                continue
            replica = by_url.pop("", None) or self._add_replica(source)
            replica.url = url
            replica.auto_start = auto_start
            replica.forget_failures()
            by_url[url] = replica
        for url, replica in by_url.items():
            replica.is_delisted = url not in listed
        self.drop_delisted()

    def _add_replica(self, source: str) -> Replica:
        taken = {replica.index for replica in self.replicas}
        replica = Replica(next(index for index in count() if index not in taken), source)
        self.replicas.append(replica)
        return replica

    def drop_delisted(self) -> None:
        """Stop and remove the replicas that DNS no longer lists, once their requests have ended."""
        drained = [
            replica for replica in self.replicas if replica.is_delisted and not replica.leases
        ]
        for replica in drained:
            if replica.state is State.UNLOADED:
                self.replicas.remove(replica)
            elif replica.state is not State.UNLOADING:
                replica.notify(Event.STOP)

    def note_failure(self, replica: Replica, cause: str, now: float) -> None:
        replica.failure = cause
        replica.failures += 1
        longest = MAX_ATTACH_BACK_OFF if self.spec.urls else MAX_BACK_OFF
        doublings = min(replica.failures - 1, 10)
        replica.retry_at = now + min(FIRST_BACK_OFF * 2**doublings, longest)
        always_retried = bool(self.spec.urls) or self.spec.pin
        given_up = replica.failures >= CRASH_LOOP and not always_retried
        if self.retired or given_up:
            replica.auto_start = False
