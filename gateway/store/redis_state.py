"""Shared state in Redis, with this gateway's memory standing in while Redis is away."""

import contextlib

from gateway.store.redis_link import (
    LEASE_MS,
    NOW,
    PATIENCE_SECONDS,
    RedisLink,
    RedisUnavailable,
    milliseconds,
)
from gateway.store.redis_values import RedisValues
from gateway.store.state import MAX_STORED_BYTES, MemoryState

ADD = """
-- A full Redis refuses a script that begins by adding data, but not one that begins by deleting.
redis.call('DEL', KEYS[2])
local missed = math.max(ARGV[3] - (redis.call('GET', KEYS[1]) or 0), 0)
local total = redis.call('INCRBY', KEYS[1], ARGV[1] + missed)
if redis.call('PTTL', KEYS[1]) < 0 then redis.call('PEXPIRE', KEYS[1], ARGV[2]) end
return {total, redis.call('PTTL', KEYS[1])}
"""
ACQUIRE = f"""{NOW}
redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', now)
local holds = redis.call('ZSCORE', KEYS[1], ARGV[2])
if not holds and redis.call('ZCARD', KEYS[1]) >= tonumber(ARGV[1]) then return 0 end
redis.call('ZADD', KEYS[1], now + {LEASE_MS}, ARGV[2])
redis.call('PEXPIRE', KEYS[1], {LEASE_MS})
return 1
"""
RENEW = f"""{NOW}
for i, key in ipairs(KEYS) do
  redis.call('ZADD', key, ARGV[1], now + {LEASE_MS}, ARGV[i + 1])
  redis.call('PEXPIRE', key, {LEASE_MS})
end
"""


class RedisState:
    """Owns this gateway's copy of its counters and holds, which serves through an outage."""

    def __init__(self, link: RedisLink, max_bytes: int = MAX_STORED_BYTES) -> None:
        self._link = link
        self._values = RedisValues(link, max_bytes)
        self._memory = MemoryState(max_bytes)
        self._holds_missing = False

    async def add(self, key: str, amount: int, window: float) -> tuple[int, float]:
        # Redis may have restarted, or missed what was counted while it was away.
        known, left = self._memory.counter(key)
        if left <= PATIENCE_SECONDS:  # The window may end before Redis answers.
            known, left = 0, window
        try:
            keys = [f"count:{key}", "nothing"]
            total, left = await self._link.run(ADD, keys, amount, milliseconds(left), known)
        except RedisUnavailable:
            return await self._memory.add(key, amount, window)
        # So that an outage does not hand out a fresh allowance.
        self._memory.set_counter(key, total, left / 1000)
        return total, left / 1000

    async def acquire(self, key: str, limit: int, holder: str) -> bool:
        try:
            if not await self._link.run(ACQUIRE, [f"holds:{key}"], limit, holder):
                return False
        except RedisUnavailable:
            self._holds_missing = True
            return await self._memory.acquire(key, limit, holder)
        self._memory.holds.setdefault(key, set()).add(holder)
        return True

    async def release(self, key: str, holder: str) -> None:
        await self._memory.release(key, holder)
        with contextlib.suppress(RedisUnavailable):
            await self._link.command("ZREM", f"holds:{key}", holder)

    async def renew(self, rejoined: bool) -> None:
        """Extend the holds of running requests, and give Redis those that it lacks."""
        held = [(key, holder) for key, holders in self._memory.holds.items() for holder in holders]
        restore = rejoined or self._holds_missing
        self._holds_missing = False
        if not held:
            return
        # XX only updates, so that a hold released meanwhile does not come back.
        mode = "CH" if restore else "XX"
        try:
            await self._link.run(
                RENEW, [f"holds:{key}" for key, _ in held], mode, *(holder for _, holder in held)
            )
        except RedisUnavailable:
            self._holds_missing = True
        if not restore:
            return
        for key, holder in held:
            if holder not in self._memory.holds.get(key, ()):
                await self.release(key, holder)

    async def put(self, key: str, value: bytes, ttl: float, owner: str = "") -> None:
        with contextlib.suppress(RedisUnavailable):
            if await self._values.put(key, value, ttl, owner):
                await self._memory.delete(key)
                return
        await self._memory.put(key, value, ttl, owner)

    async def get(self, key: str) -> bytes | None:
        with contextlib.suppress(RedisUnavailable):
            if value := await self._values.get(key):
                return value
        return await self._memory.get(key)

    async def prolong(self, key: str, ttl: float, owner: str = "") -> None:
        await self._memory.prolong(key, ttl, owner)
        with contextlib.suppress(RedisUnavailable):
            await self._values.prolong(key, ttl, owner)

    async def delete(self, key: str) -> bool:
        found = await self._memory.delete(key)
        with contextlib.suppress(RedisUnavailable):
            found |= await self._values.delete(key)
        return found
