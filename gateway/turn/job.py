"""What the path needs of a request, and the ways in which it can tell one to try again."""

from collections.abc import AsyncGenerator
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Protocol

from backends.workers.worker import Worker
from gateway.chat.events import ClientEvent
from gateway.presets.model import Preset
from gateway.routing.ticket import Claim

Batches = AsyncGenerator[list[ClientEvent], None]
"""A turn's events, in one list for each read from the worker."""


@dataclass(frozen=True)
class GoOn:
    """Continue from what was said, with this bias against the end tokens."""

    bias: float


@dataclass(frozen=True)
class AcceptEnd:
    """Let the reply end where it did."""


@dataclass(frozen=True)
class AskAgain:
    """Make the running choice again, from its start."""


@dataclass(frozen=True)
class StartOver:
    """Begin the whole request again, on whatever worker the next lease gives."""


@dataclass(frozen=True)
class TakeUp:
    """Continue from what was said, on whatever worker the next lease gives."""


Retry = GoOn | AcceptEnd | AskAgain | StartOver | TakeUp


class Job(Protocol):
    """One request on its way. It owns what has been made of the request so far."""

    model: str
    takes_slot: bool
    streamed: bool
    has_sent: bool
    """The client has seen part of the answer, which cannot be taken back."""
    choice: int
    finished: bool
    claim: Claim
    """`prepare` replaces it once the prompt is known."""

    @property
    def can_be_taken_up(self) -> bool:
        """Whether it could go on from where a worker left it."""

    def conversation(self) -> str | None:
        """Its turns are to stay on one replica."""

    async def prepare(self, preset: Preset, likely: Worker | None) -> None:
        """Do what needs no lease, unless it is done. `likely` is the worker, if that is known."""

    def started(self, preset: Preset, worker: Worker) -> AbstractAsyncContextManager[None]:
        """Do the rest of what comes before the first token, and tidy up after the last."""

    def stream(self, worker: Worker) -> Batches:
        """Work until the answer is finished or a fault is raised."""

    def resume(self, retry: Retry) -> None: ...
