"""What a request asks of the pool: a slot, its place among others, and room in a shared cache."""

import time
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass, field

from backends.workers.worker import Worker
from gateway.chat.events import Usage
from gateway.chat.request import Priority

REPLY_SHARE = 1 / 8
"""Of a shared cache, what is kept free ahead of each reply. Four short turns take half."""


@dataclass(eq=False)
class Claim:
    """The tokens that a turn will hold. They follow the reply as it grows."""

    prompt: int = 0
    reply_limit: int | None = 0
    count: Callable[[Worker], Awaitable[int]] | None = None
    """While `prompt` is only an upper bound. Counting costs the worker, so it waits for a need."""
    usage: Usage = field(default_factory=Usage)
    """Of the running choice."""
    is_fragile: bool = False
    """It could not be continued after a full cache, so a reply with a limit gets all its room."""

    def tokens(self, capacity: int) -> int:
        reply = self.usage.output + int(capacity * REPLY_SHARE)
        if self.reply_limit is not None:
            reply = self.reply_limit if self.is_fragile else min(reply, self.reply_limit)
        return min((self.usage.prompt or self.prompt) + reply, capacity)


@dataclass(eq=False)
class Ticket:
    """It outlasts a lease, so a request that is tried again keeps its place in the queue."""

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
    was_granted: bool = False
