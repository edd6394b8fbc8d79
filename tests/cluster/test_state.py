"""Shared state in memory and in Redis."""

import asyncio
import signal

from gateway.store.redis_link import RedisLink
from gateway.store.redis_state import RedisState
from gateway.store.state import MemoryState


async def keeps_the_contract(one, other):
    assert (await one.add("n", 2, 600))[0] == 2
    total, left = await other.add("n", 3, 6000)
    assert total == 5 and 0 < left <= 600
    assert await one.acquire("k", 1, "first") and not await other.acquire("k", 1, "second")
    await one.release("k", "first")
    assert await other.acquire("k", 1, "second")
    await one.put("v", b"value", 600)
    assert await other.get("v") == b"value"
    assert await other.delete("v") and not await one.delete("v")
    await one.prolong("v", 600)
    assert await one.get("v") is None
    await one.put("moved", b"value", 600)
    await other.prolong("moved", 0.05)
    await one.put("v", b"value", 0.05)
    await one.add("brief", 2, 0.05)
    await asyncio.sleep(0.1)
    assert await one.get("moved") is None
    assert await other.get("v") is None and (await one.add("brief", 1, 1))[0] == 1


def test_memory_drops_the_oldest_values():
    async def scenario():
        state = MemoryState(max_bytes=4000)
        await keeps_the_contract(state, state)
        for key in "abc":
            await state.put(key, bytes(1000), 60)
        await state.put("huge", bytes(4000), 60)
        assert [key for key in ("a", "b", "c", "huge") if await state.get(key)] == ["b", "c"]

    asyncio.run(scenario())


def test_a_frozen_redis_costs_one_wait_and_no_allowance(redis, monkeypatch):
    def patience(seconds):
        monkeypatch.setattr("gateway.store.redis_link.PATIENCE_SECONDS", seconds)

    async def scenario():
        patience(3600)
        links = RedisLink(redis.url), RedisLink(redis.url)
        one, other = map(RedisState, links)
        await keeps_the_contract(one, other)
        await one.add("spent", 7, 60)
        redis.freeze()
        patience(0.1)
        assert (await one.add("spent", 1, 60))[0] == 8
        # A second wait for Redis would now outlast the test.
        patience(3600)
        assert await one.acquire("held", 1, "first") and not await one.acquire("held", 1, "second")
        redis.process.send_signal(signal.SIGCONT)
        await links[0].call("PING", probe=True)
        await one.renew(rejoined=False)
        assert not await other.acquire("held", 1, "second")
        assert 0 < await links[1].command("PTTL", "holds:held") <= 5000
        for link in links:
            await link.close()

    asyncio.run(asyncio.wait_for(scenario(), 60))
