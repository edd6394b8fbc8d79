"""Stored values in Redis, within a limit that all gateways share.

Left to itself, a full Redis evicts whatever expires soonest, which is the rate counters and the
list of nodes. So the gateways keep an index of their values, and remove values themselves.
"""

from gateway.store.memory_values import size_of
from gateway.store.redis_link import PREFIX, RedisLink, milliseconds

# Each value's time of expiry, its size and owner, each owner's bytes, and the sum of those. Each
# owner also has a set of its own values, ordered by their time of expiry.
INDEX = ["stored:ends", "stored:entries", "stored:usage", "stored:total"]
FORGET = f"""
local ends, entries, usage, total, key = unpack(KEYS)
local function values_of(owner) return '{PREFIX}stored:of:' .. owner end
local function unlist(name)
  redis.call('ZREM', ends, name)
  local size, owner = string.match(redis.call('HGET', entries, name) or '', '^(%d+) (.*)$')
  if not size then return end
  redis.call('HDEL', entries, name)
  redis.call('ZREM', values_of(owner), name)
  redis.call('DECRBY', total, size)
  if tonumber(redis.call('ZINCRBY', usage, -size, owner)) <= 0 then
    redis.call('ZREM', usage, owner)
  end
end
local function forget(name)
  unlist(name)
  return redis.call('DEL', name)
end
"""
DELETE = f"{FORGET} return forget(key)"
RESERVE = f"""{FORGET}
local size, ttl, owner, room = tonumber(ARGV[1]), tonumber(ARGV[2]), ARGV[3], tonumber(ARGV[4])
local time = redis.call('TIME')
local now = time[1] * 1000 + time[2] / 1000

-- Half of Redis's own limit, which leaves room for its allocator and its clients' buffers.
local memory = redis.pcall('INFO', 'memory')
local limit = type(memory) == 'string' and tonumber(string.match(memory, '%smaxmemory:(%d+)')) or 0
if limit > 0 then room = math.min(room, limit / 2) end
if size > room then return 0 end

for _, name in ipairs(redis.call('ZRANGEBYSCORE', ends, '-inf', now)) do forget(name) end
unlist(key)
redis.call('ZADD', ends, now + ttl, key)
redis.call('ZADD', values_of(owner), now + ttl, key)
redis.call('HSET', entries, key, ARGV[1] .. ' ' .. owner)
redis.call('ZINCRBY', usage, size, owner)
redis.call('INCRBY', total, ARGV[1])
redis.call('SET', key, '', 'NX')
redis.call('PEXPIRE', key, ARGV[2])

while tonumber(redis.call('GET', total)) > room do
  local largest = redis.call('ZREVRANGE', usage, 0, 0)[1]
  local oldest = largest and redis.call('ZRANGE', values_of(largest), 0, 0)[1]
  if not oldest or redis.call('HEXISTS', entries, oldest) == 0 then
    -- Someone else has deleted a part of the index. What it listed expires by itself.
    redis.call('DEL', ends, entries, usage, total, values_of(largest or owner))
    break
  end
  forget(oldest)
end
return 1
"""


class RedisValues:
    """When room runs out, the owner that holds the most loses its oldest value.

    Each method may raise RedisUnavailable.
    """

    def __init__(self, link: RedisLink, max_bytes: int) -> None:
        self._link = link
        self._max_bytes = max_bytes

    async def put(self, key: str, value: bytes, ttl: float, owner: str) -> bool:
        """False if the value is larger than all the room that there is."""
        # Room is made first, because Redis counts a value's bytes while they are still arriving.
        if not await self._reserve(key, size_of(key, value), ttl, owner):
            return False
        # XX, so that a value is not written if its reservation has been evicted meanwhile.
        await self._link.command("SET", f"value:{key}", value, "XX", "PX", milliseconds(ttl))
        return True

    async def get(self, key: str) -> bytes | None:
        """An empty value is only a reservation."""
        value: bytes | None = await self._link.command("GET", f"value:{key}")
        return value or None

    async def prolong(self, key: str, ttl: float, owner: str) -> None:
        if length := await self._link.command("STRLEN", f"value:{key}"):
            await self._reserve(key, size_of(key, b"") + length, ttl, owner)

    async def delete(self, key: str) -> bool:
        return bool(await self._link.run(DELETE, [*INDEX, f"value:{key}"]))

    async def _reserve(self, key: str, size: int, ttl: float, owner: str) -> bool:
        keys, limit = [*INDEX, f"value:{key}"], self._max_bytes
        return bool(await self._link.run(RESERVE, keys, size, milliseconds(ttl), owner, limit))
