"""What happened to one request, for metrics, logs and the inspector.

Each step of the path has its own group of facts, which no other step writes.
"""

import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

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
class Received:
    """What the web layer learns of a request. `path` and `model` are never logged."""

    route: str = ""
    path: str = ""
    model: str = ""
    """As the client spelled it."""
    key_name: str = ""
    body_hash: int = 0
    is_flex: bool = False
    """The client asked, with `service_tier`, to wait for others."""
    is_for_a_model: bool = False
    was_relayed: bool = False


class Resolution(NamedTuple):
    """The preset that answers."""

    model: str = ""
    fell_back: bool = False
    fallback_cause: str | None = None
    """Why the model that was asked for did not answer. It is never logged."""
    fallback_error: str | None = None
    """The code of that cause."""

    def fallen_back_to(self, model: str, error: GatewayError) -> "Resolution":
        """The first cause is kept, since it is that of the model that was asked for."""
        if self.fallback_cause:
            return self._replace(model=model, fell_back=True)
        return Resolution(model, True, error.message[:LONGEST_MESSAGE], error.code)

    def answering_as(self, asked: str) -> str:
        """The name for a response: the client's own, unless another model answered."""
        return self.model if self.fell_back or not asked else asked


class Wait(NamedTuple):
    """Seconds spent waiting for leases. They are None if there was no such wait."""

    queue: float | None = None
    load: float | None = None
    """The part of `queue` in which the model was being loaded."""

    def plus(self, queue: float, load: float | None) -> "Wait":
        return Wait((self.queue or 0) + queue, (self.load or 0) + load if load else self.load)


@dataclass(slots=True)
class Output:
    """What workers have done for the request so far."""

    prompt: Work = field(default_factory=Work)
    first_token: float | None = None
    finishes: list[Finish] = field(default_factory=list)
    running: Finish | None = None
    """How the running choice would end if it were cut short now."""

    @property
    def usage(self) -> Usage:
        return total_usage(self._choices())

    @property
    def last_prompt_usage(self) -> Usage:
        """A request with a web search has several prompts, and the worker keeps the last."""
        prompts = [finish.usage for finish in self._choices() if not finish.repeats_prompt]
        return prompts[-1] if prompts else Usage()

    def _choices(self) -> list[Finish]:
        """A choice that was cut short counts too."""
        finishes = list(self.finishes)
        if self.running and all(finish.usage is not self.running.usage for finish in finishes):
            finishes.append(self.running)
        return finishes


@dataclass(slots=True)
class Trace:
    id: str = field(default_factory=lambda: secrets.token_hex(12))
    began: float = field(default_factory=time.monotonic)
    received: Received = field(default_factory=Received)
    resolution: Resolution = field(default_factory=Resolution)
    wait: Wait = field(default_factory=Wait)
    placement_warning: str | None = None
    """What the worker that answered lacks because of where it runs."""
    output: Output = field(default_factory=Output)
    visit: Visit | None = None
    cache_miss: CacheMiss | None = None
    # Any step may add to these counts.
    repairs: list[str] = field(default_factory=list)
    recoveries: list[str] = field(default_factory=list)
    schema_failures: int = 0
    # The inspector uses these while the request runs.
    capture: Capture | None = None
    phase: Callable[[], Phase] = lambda: "reading"
    cancel: Callable[[], None] | None = None
    # The response. The message may hold a client's text, so it is never logged.
    status: int = 0
    error_code: str | None = None
    error_message: str | None = None

    def fail(self, error: GatewayError) -> None:
        self.error_code, self.error_message = error.code, error.message[:LONGEST_MESSAGE]

    @property
    def outcome(self) -> str:
        if self.status == CLIENT_LEFT:
            return "cancelled"
        return "ok" if self.status < 400 else "refused" if self.status < 500 else "error"
