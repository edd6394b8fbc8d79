"""A worker with no process, which fails when a test tells it to. `fake_pool.py` runs these."""

import asyncio
import json
from dataclasses import dataclass, field

from backends.errors import BackendError, FilesChanged, WorkerBroken, WorkerLost
from backends.hardware.memory import HOST, Memory
from backends.placement.outcome import Outcome
from backends.placement.plan import Placement
from backends.spec import WorkerSpec
from backends.workers.worker import Props

HOST_MEMORY = 100
"""Each replica takes its spec's `memory` of this."""
CONTEXT = 1000
COMPUTE_ERROR = {"code": 500, "message": "Compute error."}


@dataclass(eq=False)
class FakeModel:
    """How the workers of one spec behave. A test may change it at any time."""

    spec: WorkerSpec
    slots: int = 4
    shared_tokens: int = 0
    fetch_seconds: float = 0
    fetch_error: Exception | None = None
    load_seconds: float = 1
    load_errors: list[str] = field(default_factory=list)
    """The next loads fail, each with one of these."""
    reports_loading: bool = False
    stuck_urls: tuple[str, ...] = ()
    """The servers at these addresses load for ever."""
    down_urls: tuple[str, ...] = ()
    can_compute: bool = True
    stop_seconds: float = 0.1
    workers: list["FakeWorker"] = field(default_factory=list)
    """All that were made, oldest first."""

    @property
    def running(self):
        """The workers that hold memory."""
        return [worker for worker in self.workers if not worker.is_stopped]


class FakeFactory:
    """Stands in for `WorkerFactory`."""

    def __init__(self):
        self.models = {}

    async def place(self, spec):
        model = self.models[spec.load_key]
        await asyncio.sleep(model.fetch_seconds)
        if model.fetch_error:
            raise model.fetch_error
        used = sum(each.spec.memory * len(each.running) for each in self.models.values())
        memory = {HOST: Memory(total=HOST_MEMORY, free=HOST_MEMORY - used)}
        return Placement(None, "", "cpu", (), {}, {}, {HOST: spec.memory}, memory)

    async def check(self, placement, worker, neighbours):
        return Outcome(placement.needs)

    def make(self, spec, placement, replica, on_loading):
        model = self.models[spec.load_key]
        model.workers.append(FakeWorker(model, replica.url, on_loading))
        return model.workers[-1]


class FakeFiles:
    is_replaced = is_overwritten = False

    async def check(self):
        if self.is_overwritten:
            raise FilesChanged("its file was written over")

    async def are_outdated(self):
        return self.is_replaced or self.is_overwritten

    async def settle(self):
        await asyncio.sleep(1)

    async def open(self):
        pass

    async def close(self):
        pass


class FakeWorker:
    """The parts of `Worker` and of its `Connection` that the pool uses."""

    pid = info = prompts = None
    is_watched = True

    def __init__(self, model, url, on_loading):
        self.model, self.spec, self.url = model, model.spec, url
        self.connection, self.files = self, FakeFiles()
        self.shared_tokens = model.shared_tokens
        self.props = Props(
            {"total_slots": model.slots, "default_generation_settings": {"n_ctx": CONTEXT}}
        )
        self.is_frozen = self.is_stopped = self.was_forced = False
        self.self_tests = 0
        self._on_loading = on_loading
        self._ended = asyncio.Event()
        self._has_crashed = False

    def kill(self):
        """End it from outside, as the kernel does when memory runs out."""
        self._ended.set()

    def crash(self):
        self._has_crashed = True
        self._ended.set()

    async def answer(self, seconds):
        """Work on a request for so long. Raises WorkerLost if the worker ends first."""
        if not self.model.can_compute:
            raise WorkerBroken(COMPUTE_ERROR["message"])
        try:
            async with asyncio.timeout(None if self.is_frozen else seconds):
                await self._ended.wait()
        except TimeoutError:
            return
        raise WorkerLost("the connection broke")

    async def start(self):
        self._require_reachable()
        if self.model.reports_loading:
            self._on_loading()
        if self.url in self.model.stuck_urls:
            await asyncio.Future()
        await asyncio.sleep(self.model.load_seconds)
        if self.model.load_errors:
            raise BackendError(self.model.load_errors.pop(0))

    async def lost(self):
        await self._ended.wait()
        return "it ended with SIGSEGV" if self._has_crashed else "it ended with SIGKILL"

    async def crashed(self):
        return self._has_crashed

    async def stop(self, force=False):
        self._ended.set()
        self.was_forced = force
        try:
            await asyncio.sleep(self.model.stop_seconds)
        finally:
            self.is_stopped = True

    async def probe(self):
        self._require_reachable()
        if self.is_frozen:
            await asyncio.Future()

    async def stream(self, path, body):
        """The pool streams only to test a restarted worker."""
        self.self_tests += 1
        yield [json.dumps({} if self.model.can_compute else {"error": COMPUTE_ERROR}).encode()]

    def _require_reachable(self):
        if self._ended.is_set() or self.url in self.model.down_urls:
            raise WorkerLost("connection refused")
