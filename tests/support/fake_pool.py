"""The real pool with fake workers, for tests that run `in_virtual_time`."""

import asyncio
from dataclasses import fields
from itertools import count

from backends.errors import WorkerLost
from backends.spec import WorkerSpec
from gateway.chat.errors import GatewayError
from gateway.routing.pool import Pool
from gateway.routing.ticket import Ticket
from gateway.settings import Settings
from tests.support.fake_worker import FakeFactory, FakeModel
from tests.support.virtual_time import now

SPEC_FIELDS = {field.name for field in fields(WorkerSpec)}
FOR_EVER = 1e6


class Request:
    """One request, sent at once. Awaiting it gives "ok" or the code of its error.

    Like a turn, it keeps its ticket when it tries again after a lost worker.
    """

    def __init__(self, pool, spec, ticket, seconds, tries, crashes):
        self.ticket = ticket
        self.worker = self.began = self.ended = self.error = None
        self.task = asyncio.create_task(self._run(pool, spec, seconds, tries, crashes))

    def __await__(self):
        return self.task.__await__()

    @property
    def took(self):
        return self.ended - self.ticket.since

    async def _run(self, pool, spec, seconds, tries, crashes):
        try:
            for _ in range(tries):
                try:
                    async with pool.lease(spec, self.ticket) as self.worker:
                        self.began = now()
                        if crashes:
                            self.worker.crash()
                        await self.worker.answer(seconds)
                    return "ok"
                except WorkerLost as error:
                    self.error = error
            return "worker_lost"
        except GatewayError as error:
            self.error = error
            return error.code or error.status
        finally:
            self.ended = now()


class FakePool(Pool):
    """A context manager, at whose end no worker may be left. It takes the gateway's settings."""

    def __init__(self, **settings):
        self.factory, self._specs, self._bodies = FakeFactory(), {}, count(1000)
        super().__init__(Settings(**settings), self.factory, lambda *_: None)

    async def __aenter__(self):
        return self

    async def __aexit__(self, error, *_):
        await self.close()
        assert error or not [model for model in self.factory.models.values() if model.running]

    def add(self, name, **settings):
        """Add a preset, or edit the one of that name. It takes a spec's fields and a model's."""
        of_spec = {key: settings.pop(key) for key in SPEC_FIELDS & settings.keys()}
        of_spec["options"] = {"model": name} | of_spec.get("options", {})
        spec = self._specs[name] = WorkerSpec(name, **of_spec)
        model = self.factory.models.setdefault(spec.load_key, FakeModel(spec, **settings))
        self.configure(self._specs.values())
        return model

    def remove(self, name):
        del self._specs[name]
        self.configure(self._specs.values())

    def ask(self, model, seconds=1, tries=1, crashes=False, **ticket):
        """A request that keeps a worker busy for `seconds`, or that `crashes` it."""
        ticket = Ticket(**{"since": now(), "body_hash": next(self._bodies)} | ticket)
        return Request(self, model.spec, ticket, seconds, tries, crashes)

    def state(self, model):
        return self.find(model.spec).state

    def loaded(self):
        return {each.spec.id for each in self.deployments if each.state == "loaded"}
