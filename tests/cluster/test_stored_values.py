"""The limit on stored values, in memory and in a real Redis."""

import asyncio
import json
import random

import pytest
from redis import Redis

from gateway.access.caller import Caller
from gateway.apis.responses.stored import StoredResponses
from gateway.store.memory_values import size_of
from gateway.store.redis_link import PREFIX, RedisLink
from gateway.store.redis_state import RedisState
from gateway.store.state import MemoryState

MIB = 1 << 20


@pytest.fixture
def client(shared_redis, monkeypatch):
    monkeypatch.setattr("gateway.store.redis_link.PATIENCE_SECONDS", 60)
    with Redis.from_url(shared_redis.url) as connection:
        connection.config_set("maxmemory", 0)
        connection.flushall()
        connection.config_resetstat()
        yield connection


@pytest.fixture
def run(shared_redis, client):
    """Runs a scenario on the state of two gateways."""

    async def with_links(scenario, max_bytes):
        links = [RedisLink(shared_redis.url), RedisLink(shared_redis.url)]
        try:
            await scenario(*(RedisState(link, max_bytes) for link in links))
        finally:
            for link in links:
                await link.close()

    return lambda scenario, max_bytes=256 * MIB: asyncio.run(with_links(scenario, max_bytes))


@pytest.mark.parametrize("policy", ["volatile-ttl", "allkeys-lru", "noeviction"])
def test_a_flood_costs_no_counter_and_no_other_keys_value(run, client, policy):
    client.config_set("maxmemory", 32 * MIB, "maxmemory-policy", policy)

    async def scenario(one, other):
        await one.add("requests", 2, 60)
        await one.put("bystander", b"kept", 3600, "quiet")
        for wave in range(20):
            senders = enumerate([one, other] * 2)
            await asyncio.gather(
                *(state.put(f"{wave}-{n}", bytes(MIB), 3600, "loud") for n, state in senders)
            )
        assert await other.get("bystander") == b"kept"
        assert (await other.get("0-1"), await other.get("19-0")) == (None, bytes(MIB))

    run(scenario)
    assert client.get(f"{PREFIX}count:requests") == b"2"
    assert client.info("stats")["evicted_keys"] == 0


def test_limits_are_still_shared_in_a_redis_that_something_else_has_filled(run, client):
    client.set("someone-elses", bytes(8 * MIB))
    client.config_set("maxmemory", 4 * MIB, "maxmemory-policy", "noeviction")

    async def scenario(one, other):
        assert [(await state.add("requests", 1, 60))[0] for state in (one, other)] == [1, 2]
        assert await one.acquire("k", 1, "first") and not await other.acquire("k", 1, "second")
        await one.put("v", b"value", 60)
        assert await one.get("v") == b"value"

    run(scenario)


def test_a_redis_that_has_lost_its_counters_hands_out_no_fresh_allowance(run, client):
    async def scenario(one, other):
        await one.add("requests", 2, 30)
        client.flushall()
        total, left = await one.add("requests", 1, 60)
        assert total == 3 and left <= 30
        assert (await other.add("requests", 1, 60))[0] == 4

    run(scenario)


def test_a_value_too_large_for_redis_stays_on_its_node_and_evicts_nothing(run, client):
    client.config_set("maxmemory", 8 * MIB, "maxmemory-policy", "volatile-ttl")

    async def scenario(one, other):
        await one.put("small", b"value", 60)
        await one.put("large", bytes(9 * MIB), 60)
        assert (await one.get("large"), await other.get("small")) == (bytes(9 * MIB), b"value")

    run(scenario)


@pytest.mark.parametrize("seed", range(3))
def test_redis_and_memory_keep_the_same_values_within_the_limit(run, client, seed):
    limit, chance, keys = 20_000, random.Random(seed), [f"key-{number}" for number in range(30)]

    async def scenario(redis, _):
        memory = MemoryState(limit)
        for _ in range(300):
            key = chance.choice(keys)
            owner, value = "abc"[keys.index(key) % 3], chance.randbytes(chance.randint(1, 4000))
            put, prolong = ("put", key, value, 600, owner), ("prolong", key, 600, owner)
            method, *arguments = chance.choice([put, put, put, prolong, ("delete", key)])
            results = [await getattr(state, method)(*arguments) for state in (redis, memory)]
            assert results[0] == results[1]
        held = {key: value for key in keys if (value := await redis.get(key))}
        assert [held.get(key) for key in keys] == [await memory.get(key) for key in keys]
        total = sum(size_of(key, value) for key, value in held.items())
        assert 0 < total == int(client.get(f"{PREFIX}stored:total")) <= limit

    run(scenario, limit)


def test_expired_values_give_their_room_back(run):
    async def scenario(redis, _):
        for state in (redis, MemoryState(10_000)):
            await state.put("brief", bytes(3000), 0.01, "a")
            await state.put("first", bytes(3000), 60, "b")
            await asyncio.sleep(0.05)
            await state.put("second", bytes(3000), 60, "b")
            assert await state.get("first") and await state.get("second")

    run(scenario, 10_000)


@pytest.mark.parametrize("version", [1, 2])
def test_a_response_that_an_earlier_release_stored_still_opens(run, client, version):
    response_id, question = f"resp_{'a' * 24}", {"role": "user", "content": "Go."}
    answer = {"id": f"msg_{'a' * 24}0", "role": "assistant", "content": "Yes."}
    values = {"response": [question, answer]}
    if version == 2:
        values["response-object"] = {"id": response_id, "output": [answer]}
    for kind, value in values.items():
        client.set(f"llama-gateway:value:{kind}:me:{response_id}", json.dumps(value), ex=3600)

    async def scenario(state, _):
        stored = StoredResponses(state, Caller("team", "me"))
        await stored.save({"id": "resp_new", "output": []}, [])
        assert await stored.conversation(response_id, []) == [question, answer]
        assert await stored.conversation(None, [{"id": answer["id"]}]) == [answer]
        assert (await stored.response(response_id))["output"] == [answer]
        await stored.delete(response_id)

    run(scenario)
    assert client.keys(f"*{response_id}") == []
