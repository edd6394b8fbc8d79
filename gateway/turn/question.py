"""A job that generates no text: it asks a worker something, and has one result."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Generic, TypeVar

from backends.workers.worker import Worker
from gateway.presets.model import Preset
from gateway.routing.ticket import Claim
from gateway.turn.job import Batches, Retry

T = TypeVar("T")
Ask = Callable[[Worker, Preset], Awaitable[T]]
Check = Callable[[Preset], None]
"""Raises if the question is not to be put to this preset."""


class Question(Generic[T]):
    answer: T
    streamed = False
    has_sent = False
    choice = 0
    can_be_taken_up = False

    def __init__(
        self, model: str, ask: Ask[T], takes_slot: bool, check: Check | None, is_private: bool
    ) -> None:
        self._is_private = is_private
        self.model = model
        self.takes_slot = takes_slot
        self.finished = False
        self.claim = Claim()
        self._ask = ask
        self._check = check

    def conversation(self) -> str | None:
        return None

    async def prepare(self, preset: Preset, likely: Worker | None) -> None:
        if self._check:
            self._check(preset)

    @asynccontextmanager
    async def started(self, preset: Preset, worker: Worker) -> AsyncIterator[None]:
        self._preset = preset
        try:
            yield
        finally:
            if self.takes_slot and self._is_private and worker.prompts:
                worker.prompts.disown()

    async def stream(self, worker: Worker) -> Batches:
        self.answer = await self._ask(worker, self._preset)
        await worker.files.check()
        self.finished = True
        yield []

    def resume(self, retry: Retry) -> None:
        """It keeps nothing from one try to the next."""
