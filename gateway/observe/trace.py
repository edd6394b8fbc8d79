"""What happened to one request, gathered on its way for metrics and logs."""

import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from backends.work import Work
from gateway.chat.errors import GatewayError
from gateway.chat.events import Finish, Usage, total_usage
from gateway.observe.capture import Capture
from gateway.observe.misses.causes import CacheMiss
from gateway.observe.misses.visit import Visit

CLIENT_LEFT = 499
LONGEST_MESSAGE, LONGEST_NAME = 2000, 200
Phase = Literal["reading", "loading", "queued", "prompt", "reply"]


@dataclass(slots=True)
class Trace:
    route: str = ""
    id: str = field(default_factory=lambda: secrets.token_hex(12))
    began: float = field(default_factory=time.monotonic)
    model: str = ""
    """The preset's own name, never the client's spelling."""
    body_hash: int = 0
    flex: bool = False
    """It asked to wait for others, with `service_tier`."""
    fell_back: bool = False
    fallback_cause: str | None = None
    """Why the model that was asked for did not answer. It is never logged."""
    queue_seconds: float | None = None
    first_token: float | None = None
    finishes: list[Finish] = field(default_factory=list)
    repairs: list[str] = field(default_factory=list)
    recoveries: list[str] = field(default_factory=list)
    schema_failures: int = 0
    relayed: bool = False
    running: Finish | None = None
    """How the choice in the making would end if it were cut short now."""
    status: int = 0
    error_code: str | None = None
    for_model: bool = False
    """It asks a model for something, so the inspector lists it."""
    capture: Capture | None = None
    path: str = ""
    key: str = ""
    """Its name."""
    asked_model: str = ""
    error_message: str | None = None
    """Like `path` and `asked_model`, it may hold a client's text, and is never logged."""
    phase: Callable[[], Phase] = lambda: "reading"
    work: Work = field(default_factory=Work)
    load_seconds: float | None = None
    """The part of `queue_seconds` in which its model was being loaded."""
    cancel: Callable[[], None] | None = None
    visit: Visit | None = None
    cache_miss: CacheMiss | None = None
    parted_from: str = ""
    """The id of the request whose work it did again."""
    whole_prompt: str = ""
    """Only while capture is on."""

    def fail(self, error: GatewayError) -> None:
        self.error_code, self.error_message = error.code, error.message[:LONGEST_MESSAGE]

    @property
    def usage(self) -> Usage:
        """A choice that was cut short counts too."""
        finishes = list(self.finishes)
        if self.running and all(finish.usage is not self.running.usage for finish in finishes):
            finishes.append(self.running)
        return total_usage(finishes)

    @property
    def outcome(self) -> str:
        if self.status == CLIENT_LEFT:
            return "cancelled"
        return "ok" if self.status < 400 else "refused" if self.status < 500 else "error"

    def answering_as(self, asked: str) -> str:
        """The name for a response: the client's own, unless another model answered."""
        return self.model if self.fell_back or not asked else asked
