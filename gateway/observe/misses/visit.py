"""What is remembered of a chat's turn at a worker, to explain a later cache miss."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from backends.work import WorkerRun
from gateway.observe.misses.footprint import Footprint

Beginning = tuple[int, int]
"""The length and the checksum of a prompt's first characters."""


class CacheSetup(NamedTuple):
    """Whether and how a worker saved its states, between one load and its stop."""

    run: WorkerRun
    state_key: str = ""
    """Equal for workers that can take each other's saved states. Empty if it saves none."""
    cannot_save: str = ""
    needs_checkpoints: bool = False


@dataclass(slots=True, eq=False)
class Visit:
    """One turn at one worker."""

    request_id: str
    worker: str
    footprint: Footprint
    cache: CacheSetup
    head: Beginning = (0, 0)
    """The prompt up to the first user message."""
    stable: Beginning = (0, 0)
    opening_size: int = 0
    """The characters after `stable`, which no later prompt is expected to repeat."""
    begins_with: Callable[[Beginning], bool] | None = None
    """Tests the prompt, if we saw it. It keeps the text alive, so it is dropped at the end."""
    obstacle: str = ""
    """Why a saved state could not be used."""
    reply: int = 0
    """The checksum that the reply will have when it comes back as a message."""
    ending: int = 0
    """The checksum of its last message."""
    tokens: int = 0
    began: float = field(default_factory=time.monotonic)
    ended: float = 0
