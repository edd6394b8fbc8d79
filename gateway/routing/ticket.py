"""What a request asks of the pool: a slot, its place among others, and room in a shared cache."""

import time
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass, field

from backends.workers.worker import Worker
from gateway.chat.events import Usage
from gateway.chat.request import Priority

REPLY_SHARE = 1 / 8
"""The share of a shared cache that is kept free for each running reply to grow into."""


@dataclass(eq=False)
class Claim:
    """The tokens that a request needs in a shared cache. The number grows with the reply."""

    prompt: int = 0
    reply_limit: int | None = 0
    count: Callable[[Worker], Awaitable[int]] | None = None
    """Counts the prompt exactly. It is set while `prompt` is an upper bound, and run on demand."""
    usage: Usage = field(default_factory=Usage)
    """The worker's own counts for the choice that is being generated."""
    cannot_resume: bool = False
    """The reply could not be continued if the cache ran out, so all of its limit is reserved."""

    def tokens(self, capacity: int) -> int:
        reply = self.usage.output + int(capacity * REPLY_SHARE)
        if self.reply_limit is not None:
            reply = self.reply_limit if self.cannot_resume else min(reply, self.reply_limit)
        return min((self.usage.prompt or self.prompt) + reply, capacity)


@dataclass(eq=False)
class Ticket:
    """What a request asks for. A retry uses the same ticket, and so keeps its place in line."""

    takes_slot: bool = True
    key: str = ""
    priority: Priority = "normal"
    key_slots: int | None = None
    """How many of its key's requests may run at once."""
    body_hash: int = 0
    conversation: Hashable | None = None
    claim: Claim = field(default_factory=Claim)
    alone: bool = False
    """No other request may hold a slot of its replica."""
    has_fallback: bool = False
    """Another model could answer, so it waits less long for a load."""
    since: float = field(default_factory=time.monotonic)
    """When the request arrived."""
    was_granted: bool = False
    """It has had a lease before, so this is a retry."""
