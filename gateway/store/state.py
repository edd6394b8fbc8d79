"""Counters, holds and values that gateways share, and their form in one process's memory."""

import time
from typing import Protocol

from gateway.store.memory_values import MemoryValues

MAX_STORED_BYTES = 256 << 20


class SharedState(Protocol):
    """No method raises: if Redis is away, this process's memory stands in for it."""

    async def add(self, key: str, amount: int, window: float) -> tuple[int, float]:
        """A counter's total and seconds left. It expires `window` seconds after its first add."""

    async def acquire(self, key: str, limit: int, holder: str) -> bool:
        """Take one of `limit` places, until it is released or this gateway dies."""

    async def release(self, key: str, holder: str) -> None: ...

    async def put(self, key: str, value: bytes, ttl: float, owner: str = "") -> None:
        """Keep a value for `ttl` seconds, or until its room is needed. Owners share the room."""

    async def get(self, key: str) -> bytes | None: ...

    async def prolong(self, key: str, ttl: float, owner: str = "") -> None:
        """Keep a value, if it is still there, for `ttl` seconds from now."""

    async def delete(self, key: str) -> bool:
        """Whether there was such a value."""


class MemoryState:
    """Owns the state of one process."""

    def __init__(self, max_bytes: int = MAX_STORED_BYTES) -> None:
        self.holds: dict[str, set[str]] = {}
        self._counters: dict[str, tuple[int, float]] = {}
        self._values = MemoryValues(max_bytes)

    async def add(self, key: str, amount: int, window: float) -> tuple[int, float]:
        now = time.monotonic()
        total, ends = self._counters.get(key, (0, now))
        if ends <= now:
            total, ends = 0, now + window
        self._counters[key] = total + amount, ends
        return total + amount, min(ends - now, window)

    def counter(self, key: str) -> tuple[int, float]:
        """Its total and its seconds left, which are not above 0 if it has expired."""
        total, ends = self._counters.get(key, (0, 0))
        return total, ends - time.monotonic()

    def set_counter(self, key: str, total: int, left: float) -> None:
        self._counters[key] = total, time.monotonic() + left

    async def acquire(self, key: str, limit: int, holder: str) -> bool:
        if len(self.holds.get(key, set()) - {holder}) >= limit:
            return False
        self.holds.setdefault(key, set()).add(holder)
        return True

    async def release(self, key: str, holder: str) -> None:
        if holders := self.holds.get(key):
            holders.discard(holder)
            if not holders:
                del self.holds[key]

    async def put(self, key: str, value: bytes, ttl: float, owner: str = "") -> None:
        self._values.put(key, value, ttl, owner)

    async def get(self, key: str) -> bytes | None:
        return self._values.get(key)

    async def prolong(self, key: str, ttl: float, owner: str = "") -> None:
        if (value := self._values.get(key)) is not None:
            self._values.put(key, value, ttl, owner)

    async def delete(self, key: str) -> bool:
        found = self._values.get(key) is not None
        self._values.forget(key)
        return found
