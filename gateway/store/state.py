"""Counters, holds and values that gateways share, and their form in one process's memory."""

import time
from collections import OrderedDict
from typing import Protocol

MAX_STORED_BYTES = 256 << 20
ENTRY_OVERHEAD = 256
"""Roughly what Python spends on an entry, so that many tiny values are bounded too."""


class SharedState(Protocol):
    """No method raises."""

    async def add(self, key: str, amount: int, window: float) -> tuple[int, float]:
        """A counter's total and seconds left. It expires `window` seconds after its first add."""

    async def acquire(self, key: str, limit: int, holder: str) -> bool:
        """Take one of `limit` places, until it is released or this gateway dies."""

    async def release(self, key: str, holder: str) -> None: ...

    async def put(self, key: str, value: bytes, ttl: float) -> None: ...

    async def get(self, key: str) -> bytes | None: ...

    async def prolong(self, key: str, ttl: float) -> None:
        """Keep a value, if it is still there, for `ttl` seconds from now."""

    async def delete(self, key: str) -> bool:
        """Whether there was such a value."""


class MemoryState:
    """Owns the state of one process. When values outgrow `max_bytes`, the oldest go."""

    def __init__(self, max_bytes: int = MAX_STORED_BYTES) -> None:
        self.holds: dict[str, set[str]] = {}
        self._counters: dict[str, tuple[int, float]] = {}
        self._values: OrderedDict[str, tuple[bytes, float]] = OrderedDict()
        self._room = self._max_bytes = max_bytes

    async def add(self, key: str, amount: int, window: float) -> tuple[int, float]:
        now = time.monotonic()
        total, ends = self._counters.get(key, (0, now))
        if ends <= now:
            total, ends = 0, now + window
        self._counters[key] = total + amount, ends
        return total + amount, min(ends - now, window)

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

    async def put(self, key: str, value: bytes, ttl: float) -> None:
        self.forget(key)
        if _size(key, value) > self._max_bytes:
            return
        now = time.monotonic()
        self._values[key] = value, now + ttl
        self._room -= _size(key, value)
        while self._values:
            oldest, (_, ends) = next(iter(self._values.items()))
            if self._room >= 0 and ends > now:
                break
            self.forget(oldest)

    async def get(self, key: str) -> bytes | None:
        entry = self._values.get(key)
        return entry[0] if entry and entry[1] > time.monotonic() else None

    async def prolong(self, key: str, ttl: float) -> None:
        if (value := await self.get(key)) is not None:
            await self.put(key, value, ttl)

    async def delete(self, key: str) -> bool:
        found = await self.get(key) is not None
        self.forget(key)
        return found

    def forget(self, key: str) -> None:
        if entry := self._values.pop(key, None):
            self._room += _size(key, entry[0])


def _size(key: str, value: bytes) -> int:
    return len(key) + len(value) + ENTRY_OVERHEAD
