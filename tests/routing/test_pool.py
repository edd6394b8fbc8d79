"""Eviction, queues, edits and shutdown, on fake workers."""

import random
from asyncio import gather, sleep

import pytest

from gateway.chat.errors import NoRoomYet, Unavailable
from gateway.routing.ticket import Claim, Ticket
from tests.support.fake_pool import FOR_EVER, FakePool
from tests.support.fake_worker import CONTEXT, HOST_MEMORY
from tests.support.virtual_time import in_virtual_time, now


@pytest.mark.parametrize(("models_max", "memory"), [(2, 0), (0, 40)])
@in_virtual_time
async def test_the_least_recently_used_worker_is_evicted(models_max, memory):
    async with FakePool(models_max=models_max) as pool:
        models = {name: pool.add(name, memory=memory) for name in "abc"}
        assert [await pool.ask(models[name]) for name in "abac"] == ["ok"] * 4
        assert pool.loaded() == {"a", "c"} and not models["b"].running


@in_virtual_time
async def test_a_load_waits_for_the_evicted_workers_answer_and_for_its_end():
    async with FakePool(models_max=1) as pool:
        long = pool.ask(pool.add("a", stop_seconds=10), 100)
        await sleep(5)
        other = pool.ask(pool.add("b"))
        assert await gather(long, other) == ["ok", "ok"]
        assert other.began - long.ended == pytest.approx(10 + 1, abs=0.1)


@in_virtual_time
async def test_many_clients_over_one_place_are_served_with_few_loads():
    async def client(dice):
        return [await pool.ask(dice.choice(models), 0.1) for _ in range(10)]

    async with FakePool(models_max=1) as pool:
        models = [pool.add(name) for name in "abcd"]
        outcomes = await gather(*(client(random.Random(seed)) for seed in range(32)))
        assert outcomes == [["ok"] * 10] * 32
        assert sum(len(model.workers) for model in models) <= 320 / 5


@in_virtual_time
async def test_a_pinned_worker_neither_sleeps_nor_makes_room():
    async with FakePool(models_max=2) as pool:
        pinned = pool.add("a", pin=True, sleep_idle_seconds=10)
        sleepy = pool.add("b", sleep_idle_seconds=10)
        await gather(pool.ask(pinned), pool.ask(sleepy))
        await sleep(9)
        assert pool.loaded() == {"a", "b"}
        await sleep(2)
        assert pool.loaded() == {"a"}
        assert await pool.ask(pool.add("c", pin=True)) == "ok"
        assert await pool.ask(sleepy) == "no_room"


@in_virtual_time
async def test_a_clients_keep_alive_holds_until_the_next_unload():
    async with FakePool() as pool:
        model = pool.add("a")
        await pool.ask(model)
        pool.keep_alive(model.spec, 5)
        await sleep(6)
        assert not pool.loaded()
        await pool.ask(model)
        await sleep(600)
        assert pool.loaded() == {"a"}


@in_virtual_time
async def test_a_full_queue_refuses_only_the_key_that_filled_it():
    async with FakePool(queue_max=2) as pool:
        model = pool.add("a")
        requests = [pool.ask(model, key=key) for key in ("batch", "batch", "batch", "person")]
        assert await gather(*requests) == ["ok", "ok", "queue_full", "ok"]
        assert isinstance(requests[2].error, Unavailable), "a fallback may answer"


@in_virtual_time
async def test_a_retry_keeps_its_place_even_in_a_full_queue():
    async with FakePool(queue_max=1) as pool:
        model = pool.add("a", slots=1)
        first = pool.ask(model, 10, tries=2)
        await sleep(5)
        second = pool.ask(model)
        await sleep(1)
        first.worker.kill()
        assert await gather(first, second) == ["ok", "ok"] and first.ended < second.began


@pytest.mark.parametrize("steps", range(6))
@in_virtual_time
async def test_a_request_that_leaves_just_as_it_gets_a_slot_frees_it(steps):
    async with FakePool() as pool:
        model = pool.add("a", slots=1)
        async with pool.lease(model.spec, Ticket(since=now())):
            leaving = pool.ask(model, FOR_EVER, key_slots=1)
            await sleep(1)
        for _ in range(steps):
            await sleep(0)
        leaving.task.cancel()
        assert await pool.ask(model, key_slots=1) == "ok"


@in_virtual_time
async def test_a_conversation_stays_with_its_replica():
    async with FakePool() as pool:
        model, workers = pool.add("a", replicas=2), {}
        await pool.load(model.spec)
        for conversation in random.Random(0).sample([*range(8)] * 5, 40):
            request = pool.ask(model, conversation=conversation)
            await request
            assert workers.setdefault(conversation, request.worker) is request.worker
        assert [list(workers.values()).count(worker) for worker in model.workers] == [4, 4]


@in_virtual_time
async def test_prompts_are_counted_only_when_their_upper_bounds_do_not_fit_together():
    counted = []

    async def count(worker):
        counted.append(worker)
        return 100

    async with FakePool() as pool:
        model = pool.add("a", shared_tokens=CONTEXT)
        for bound, counts in ((400, 0), (900, 2)):
            first, second = (pool.ask(model, claim=Claim(bound, 0, count)) for _ in range(2))
            await gather(first, second)
            assert second.began < first.ended and len(counted) == counts


@pytest.mark.parametrize(
    ("claim", "side_by_side"),
    [
        ({"prompt": 375, "reply_limit": None}, True),
        ({"prompt": 376, "reply_limit": None}, False),
        ({"prompt": 490, "reply_limit": 10}, True),
        ({"prompt": 10, "reply_limit": 900}, True),
        ({"prompt": 10, "reply_limit": 900, "cannot_resume": True}, False),
        ({"prompt": 5000}, False),
    ],
)
@in_virtual_time
async def test_requests_share_a_context_only_with_room_for_their_replies(claim, side_by_side):
    async with FakePool() as pool:
        model = pool.add("a", shared_tokens=CONTEXT)
        first, second = (pool.ask(model, claim=Claim(**claim)) for _ in range(2))
        assert await gather(first, second) == ["ok", "ok"]
        assert (second.began < first.ended) is side_by_side


@in_virtual_time
async def test_a_prompt_beyond_the_context_waits_for_no_room():
    """The worker refuses it at once."""

    async def count(worker):
        return 2 * CONTEXT

    async with FakePool() as pool:
        model = pool.add("a", shared_tokens=CONTEXT)
        running = pool.ask(model, 100, claim=Claim(500))
        too_long = pool.ask(model, claim=Claim(5 * CONTEXT, 0, count))
        await gather(running, too_long)
        assert too_long.ended < running.ended


@in_virtual_time
async def test_a_claim_that_is_made_under_the_lease_must_fit_too():
    async with FakePool() as pool:
        model, ticket = pool.add("a", shared_tokens=CONTEXT), Ticket(since=now())
        other = pool.ask(model, claim=Claim(600))
        async with pool.lease(model.spec, ticket):
            ticket.claim = Claim(600)
            with pytest.raises(NoRoomYet):
                pool.require_room(ticket)
            await other
            pool.require_room(ticket)


@in_virtual_time
async def test_an_edit_stops_only_the_changed_worker_and_only_once_it_has_drained():
    async with FakePool() as pool:
        same, old = pool.add("same"), pool.add("a", slots=1)
        requests = [pool.ask(same), pool.ask(old, 100), pool.ask(old, 100)]
        await sleep(5)
        pool.add("same", pin=True)
        new = pool.ask(pool.add("a", options={"ctx-size": "512"}))
        assert await gather(*requests, new) == ["ok"] * 4 and new.took < 5
        await sleep(1)
        assert len(old.workers) == 1 and not old.running
        assert same.running == same.workers and len(pool.deployments) == 2


@pytest.mark.parametrize("edit_comes_first", [True, False])
@in_virtual_time
async def test_a_dead_worker_that_an_edit_removed_is_not_restarted(edit_comes_first):
    async with FakePool() as pool:
        model = pool.add("a", pin=True)
        request = pool.ask(model, FOR_EVER)
        await sleep(5)
        if edit_comes_first:
            pool.remove("a")
        request.worker.kill()
        if not edit_comes_first:
            await sleep(0.2)  # It has stopped, and its restart is not yet due.
            pool.remove("a")
        await sleep(60)
        assert len(model.workers) == 1 and pool.deployments == []


@in_virtual_time
async def test_only_a_lease_starts_a_worker_that_an_edit_removed():
    async with FakePool() as pool:
        model = pool.add("a")
        pool.remove("a")
        pool.unload(model.spec)
        pool.keep_alive(model.spec, 5)
        assert (pool.find(model.spec), pool.deployments) == (None, [])
        assert await gather(pool.ask(model), pool.ask(model)) == ["ok", "ok"]
        await sleep(1)
        assert len(model.workers) == 1 and pool.deployments == []


def test_an_edit_sets_models_max_only_if_it_gives_one():
    pool = FakePool(models_max=2)
    pool.configure([])
    assert pool.models_max == 2
    pool.configure([], models_max=0)
    assert pool.models_max == 0


@pytest.mark.parametrize(
    ("change", "outcome"), [("is_replaced", "ok"), ("is_overwritten", "worker_lost")]
)
@in_virtual_time
async def test_a_changed_file_is_loaded_again_and_is_no_failure(change, outcome):
    async with FakePool() as pool:
        model = pool.add("a")
        running = pool.ask(model, 100)
        await sleep(5)
        setattr(running.worker.files, change, True)
        later = pool.ask(model)
        assert await gather(running, later) == [outcome, "ok"]
        assert later.worker is not running.worker and not pool.find(model.spec).counts["restart"]


@in_virtual_time
async def test_when_a_changed_file_kills_one_replica_the_others_stop_too():
    async with FakePool() as pool:
        model = pool.add("a", replicas=2)
        await pool.load(model.spec)
        for worker in model.workers:
            worker.files.is_overwritten = True
        model.workers[0].kill()
        await sleep(1)
        assert not model.running and not pool.find(model.spec).failure


@in_virtual_time
async def test_a_shutdown_answers_the_queue_and_ends_every_load():
    async with FakePool() as pool:
        models = [pool.add("a", fetch_seconds=FOR_EVER), pool.add("b", load_seconds=FOR_EVER)]
        requests = [pool.ask(model) for model in models]
        await sleep(5)
    assert await gather(*requests, pool.ask(models[0])) == [503] * 3


@pytest.mark.parametrize("seed", range(10))
@in_virtual_time
async def test_under_random_faults_limits_hold_everyone_is_answered_and_nothing_leaks(seed):
    dice, requests = random.Random(seed), []

    def edit(name):
        options = {"ctx-size": str(dice.randrange(3))}
        replicas = dice.choice([1, 2])
        return pool.add(name, options=options, replicas=replicas, memory=30, fetch_seconds=0.5)

    async with FakePool(models_max=2) as pool:
        models = {name: edit(name) for name in "abc"}
        for _ in range(150):
            name, roll = dice.choice("abc"), dice.randrange(20)
            model = models[name]
            if roll < 13:
                crashes, key = roll == 0, dice.choice("xy")
                requests.append(
                    pool.ask(model, dice.uniform(0, 5), 2, crashes, key=key, key_slots=3)
                )
            elif roll == 13 and requests:
                dice.choice(requests[-5:]).task.cancel()
            elif roll == 14:
                pool.unload(model.spec)
            elif roll == 15:
                models[name] = edit(name)
            elif roll == 16:
                model.load_errors.append("bad luck")
            elif roll == 17 and model.running:
                dice.choice(model.running).is_frozen = True
            elif roll == 18 and model.running:
                dice.choice(model.running).files.is_replaced = True
            elif model.running:
                dice.choice(model.running).kill()
            await sleep(dice.choice([0, 0.05, 1, 5]))
            running = [each.running for each in pool.factory.models.values() if each.running]
            assert len(running) <= 2 and 30 * sum(map(len, running)) <= HOST_MEMORY
        await gather(*(request.task for request in requests), return_exceptions=True)
        assert "ok" in [each.task.result() for each in requests if not each.task.cancelled()]
        await sleep(100)
        for deployment in pool.deployments:
            assert not deployment.retired and not deployment.waiting
            assert not any(replica.leases for replica in deployment.replicas)
