"""Workers that die, hang or cannot compute, and requests that crash them."""

from asyncio import gather, sleep
from itertools import pairwise

import pytest

from backends.errors import WorkerLost, WorkerStalled
from gateway.routing.ticket import Ticket
from tests.support.fake_pool import FOR_EVER, FakePool
from tests.support.virtual_time import in_virtual_time, now

REFUSED = "request_crashes_worker"


async def kill_when_loaded(pool, model):
    await pool.until(lambda: pool.state(model) == "loaded")
    model.workers[-1].kill()
    await pool.until(lambda: pool.state(model) == "unloaded")


async def crash_loop(pool, model):
    await pool.load(model.spec)
    for _ in range(5):
        await kill_when_loaded(pool, model)


async def reaches_a_worker(pool, model):
    """Send the same deadly request once more."""
    request = pool.ask(model, crashes=True, tries=2, body_hash=1)
    assert await request == REFUSED
    await sleep(5)
    return request.worker is not None


@in_virtual_time
async def test_a_dead_worker_comes_back_by_itself_after_a_pause_that_doubles_up_to_30_s():
    async with FakePool() as pool:
        model, deaths = pool.add("a", pin=True, load_seconds=0, stop_seconds=0), []
        await pool.load(model.spec)
        for _ in range(10):
            await kill_when_loaded(pool, model)
            deaths.append(now())
        pauses = [later - earlier for earlier, later in pairwise(deaths)]
        assert pauses == pytest.approx([0.25, 0.5, 1, 2, 4, 8, 16, 30, 30], abs=0.01)
        assert pool.find(model.spec).counts["restart"] == 9


@in_virtual_time
async def test_five_failures_are_a_crash_loop_that_only_a_later_request_ends():
    async with FakePool() as pool:
        model = pool.add("a")
        await crash_loop(pool, model)
        request = pool.ask(model)
        assert await request == "crash_loop" and "SIGKILL" in request.error.message
        assert request.error.headers["retry-after"] == "4"
        await sleep(600)
        assert len(model.workers) == 5
        assert await pool.ask(model) == "ok"


@in_virtual_time
async def test_a_load_command_ends_a_crash_loop_at_once():
    async with FakePool() as pool:
        model = pool.add("a", load_seconds=0)
        await crash_loop(pool, model)
        began = now()
        await pool.load(model.spec)
        assert now() - began < 0.1 and await pool.ask(model) == "ok"


@in_virtual_time
async def test_a_crash_loop_refuses_the_queue():
    async with FakePool() as pool:
        model = pool.add("a", slots=1)
        requests = [pool.ask(model, FOR_EVER) for _ in range(7)]
        for _ in range(5):
            await kill_when_loaded(pool, model)
        assert await gather(*requests) == ["worker_lost"] * 5 + ["crash_loop"] * 2


@pytest.mark.parametrize("between", ["an answer", "a quiet minute"])
@in_virtual_time
async def test_failures_that_are_not_in_a_row_are_no_crash_loop(between):
    async with FakePool() as pool:
        model = pool.add("a")
        await pool.load(model.spec)
        for _ in range(8):
            await kill_when_loaded(pool, model)
            await (pool.ask(model) if between == "an answer" else sleep(65))
            assert pool.state(model) == "loaded"


@in_virtual_time
async def test_a_request_that_crashes_a_worker_twice_is_refused_and_hurts_nobody():
    async with FakePool() as pool:
        model = pool.add("a")
        # Three different ones make six crashes, which is more than a crash loop.
        for body in range(3):
            bystander = pool.ask(model, 30, tries=2)
            await sleep(10)
            assert await pool.ask(model, crashes=True, tries=2, body_hash=body) == REFUSED
            assert await bystander == "ok"
        assert await pool.ask(model, body_hash=0) == REFUSED
        assert await pool.ask(model) == "ok"
        assert [worker.self_tests for worker in model.workers] == [0] + [1] * 6


@in_virtual_time
async def test_deadly_requests_alone_make_no_crash_loop():
    async with FakePool() as pool:
        model = pool.add("a")
        for body in range(6):
            assert await pool.ask(model, crashes=True, tries=2, body_hash=body) == REFUSED


@in_virtual_time
async def test_copies_of_a_deadly_request_in_the_queue_do_not_crash_the_worker_again():
    async with FakePool() as pool:
        model = pool.add("a", slots=1)
        copies = [pool.ask(model, crashes=True, tries=2, body_hash=1) for _ in range(5)]
        assert await gather(*copies) == [REFUSED] * 5
        assert len(model.workers) == 3


@pytest.mark.parametrize("change", ["unload", "load", "new file", "edit", "reload", "time"])
@in_virtual_time
async def test_a_refused_request_is_tried_once_more_after_a_change(change):
    async with FakePool() as pool:
        model = pool.add("a")
        assert [await reaches_a_worker(pool, model) for _ in range(2)] == [True, False]
        match change:
            case "unload":
                pool.unload(model.spec)
            case "load":
                await pool.load(model.spec)
            case "new file":
                model.workers[-1].files.is_replaced = True
            case "edit":
                pool.add("b")
            case "reload":
                pool.unblock_requests()
            case "time":
                await sleep(600)
        assert [await reaches_a_worker(pool, model) for _ in range(2)] == [True, False]


@in_virtual_time
async def test_no_request_is_blamed_for_a_kill_from_outside():
    async with FakePool() as pool:
        model = pool.add("a")
        request = pool.ask(model, 10, tries=4)
        for _ in range(3):
            await kill_when_loaded(pool, model)
        assert await request == "ok" and not request.ticket.alone


@in_virtual_time
async def test_a_worker_that_cannot_compute_serves_again_only_after_a_test_token():
    async with FakePool() as pool:
        model = pool.add("a", can_compute=False)
        request = pool.ask(model, tries=2)
        assert await request == "model_load_failed" and "Compute error" in request.error.message
        model.can_compute = True
        assert await pool.ask(model) == "ok"
        assert [worker.self_tests for worker in model.workers] == [0, 1, 1]


@in_virtual_time
async def test_a_frozen_worker_is_killed_and_its_request_goes_to_the_next():
    async with FakePool(hang_seconds=15) as pool:
        model = pool.add("a")
        await pool.load(model.spec)
        model.workers[0].is_frozen = True
        request = pool.ask(model, tries=2)
        assert await request == "ok" and 15 < request.took < 21
        assert model.workers[0].was_forced and request.worker is model.workers[1]


@pytest.mark.parametrize(("error", "workers"), [(WorkerLost, 1), (WorkerStalled, 2)])
@in_virtual_time
async def test_a_probe_clears_a_worker_of_a_broken_connection_but_not_of_a_stall(error, workers):
    async with FakePool() as pool:
        model = pool.add("a")
        with pytest.raises(error):
            async with pool.lease(model.spec, Ticket(since=now())):
                raise error("no answer")
        assert await pool.ask(model) == "ok" and len(model.workers) == workers


@in_virtual_time
async def test_a_late_report_about_the_last_worker_does_not_stop_the_next():
    async with FakePool() as pool:
        model = pool.add("a")
        with pytest.raises(WorkerStalled):
            async with pool.lease(model.spec, Ticket(since=now())) as worker:
                worker.kill()
                await sleep(10)
                raise WorkerStalled("silent")
        assert await pool.ask(model) == "ok" and len(model.workers) == 2


@in_virtual_time
async def test_an_attached_server_is_dropped_and_taken_back_within_4_s():
    async with FakePool() as pool:
        model = pool.add("a", urls=("http://one", "http://two"), load_seconds=0)
        await pool.load(model.spec)
        one, _ = pool.find(model.spec).replicas
        for _ in range(2):
            model.down_urls = ("http://one",)
            await sleep(100)
            requests = [pool.ask(model) for _ in range(8)]
            assert set(await gather(*requests)) == {"ok"} and "refused" in one.failure
            assert {request.worker.url for request in requests} == {"http://two"}
            model.down_urls = ()
            await sleep(4.1)
            assert one.ready
