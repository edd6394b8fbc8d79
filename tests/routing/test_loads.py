"""Loads that fail, take long or never end, and requests that leave during them."""

from asyncio import gather, sleep

import pytest

from backends.errors import TooLarge
from tests.support.fake_pool import FOR_EVER, FakePool
from tests.support.virtual_time import in_virtual_time

ONE, TWO = "http://one", "http://two"
KINDS = {
    "attached": {"urls": (ONE,), "reports_loading": True},
    "replicas": {"urls": (ONE, TWO), "reports_loading": True},
    "router": {"urls": (ONE,)},
    "command": {"command": ("serve",)},
    "started": {},
}
OUT_OF_MEMORY = "cudaMalloc failed: out of memory"


@pytest.mark.parametrize(
    ("kind", "settings", "waits"),
    [
        ("attached", {}, (15, 300)),
        ("replicas", {}, (15, 300)),
        ("router", {}, (300, 300)),
        ("command", {}, (300, 1800)),
        ("started", {}, (300, 1800)),
        ("started", {"stall_seconds": 100}, (100, 100)),
        ("started", {"stall_seconds": 1}, (15, 15)),
    ],
)
@in_virtual_time
async def test_how_long_a_request_waits_with_a_fallback_and_without(kind, settings, waits):
    async with FakePool(**settings) as pool:
        model = pool.add("a", load_seconds=FOR_EVER, **KINDS[kind])
        requests = [pool.ask(model, has_fallback=True), pool.ask(model)]
        assert await gather(*requests) == ["model_loading"] * 2
        assert [request.took for request in requests] == pytest.approx(waits, abs=0.1)
        late = pool.ask(model)
        assert await late == "model_loading" and late.took < 0.1


@in_virtual_time
async def test_a_load_goes_on_after_its_requests_gave_up():
    async with FakePool() as pool:
        model = pool.add("a", load_seconds=2000)
        assert await pool.ask(model) == "model_loading"
        await sleep(300)
        assert await pool.ask(model) == "ok" and len(model.workers) == 1


@pytest.mark.parametrize("kind", ["command", "started"])
@in_virtual_time
async def test_a_load_gives_up_its_room_once_nobody_would_wait_for_it(kind):
    async with FakePool(models_max=1) as pool:
        stuck, other = pool.add("stuck", load_seconds=FOR_EVER, **KINDS[kind]), pool.add("other")
        requests = [pool.ask(stuck), pool.ask(other)]
        assert await gather(*requests) == ["model_loading", "ok"]
        assert 1800 < requests[1].took < 1805 and not stuck.running


@pytest.mark.parametrize("kind", KINDS)
@in_virtual_time
async def test_an_unload_ends_the_load_and_answers_its_requests(kind):
    async with FakePool() as pool:
        model = pool.add("a", load_seconds=FOR_EVER, **KINDS[kind])
        request = pool.ask(model)
        await sleep(1)
        pool.unload(model.spec)
        assert await request == "model_unloaded"
        assert request.took == pytest.approx(1 if model.reports_loading else 15, abs=0.1)
        await sleep(1)
        assert pool.state(model) == "unloaded" and not model.running


@in_virtual_time
async def test_an_unload_lets_a_quick_load_serve_those_who_wait_for_it():
    async with FakePool() as pool:
        model = pool.add("a", load_seconds=5)
        request = pool.ask(model)
        await sleep(1)
        pool.unload(model.spec)
        assert await request == "ok"
        await sleep(1)
        assert not model.running


@in_virtual_time
async def test_one_stuck_replica_holds_up_neither_an_unload_nor_an_edit():
    async with FakePool() as pool:
        model = pool.add("a", urls=(ONE, TWO), stuck_urls=(ONE,))
        for change in (lambda: pool.unload(model.spec), lambda: pool.add("a")):
            assert await pool.ask(model) == "ok"
            change()
            await sleep(1)
            assert not model.running


@pytest.mark.parametrize("moment", [1, 6], ids=["fetch", "load"])
@in_virtual_time
async def test_a_request_that_leaves_takes_the_load_from_nobody(moment):
    async with FakePool() as pool:
        model = pool.add("a", fetch_seconds=5, load_seconds=5, slots=1)
        leaving, staying = pool.ask(model, FOR_EVER), pool.ask(model)
        await sleep(moment)
        leaving.task.cancel()
        assert await staying == "ok" and len(model.workers) == 1


@pytest.mark.parametrize("is_unloaded", [False, True])
@in_virtual_time
async def test_nothing_loads_when_the_only_request_has_left_during_the_fetch(is_unloaded):
    async with FakePool() as pool:
        model = pool.add("a", fetch_seconds=5)
        request = pool.ask(model)
        await sleep(1)
        if is_unloaded:
            pool.unload(model.spec)
        request.task.cancel()
        await sleep(10)
        assert not model.workers and pool.find(model.spec).unload_cutoff is None


@in_virtual_time
async def test_a_failed_load_refuses_all_who_wait_and_is_reported_only_if_none_has_worked():
    async with FakePool() as pool:
        model, reports = pool.add("a", load_errors=["bad magic"]), []
        pool.on_never_loaded = lambda spec, cause: reports.append((spec.id, cause))
        requests = [pool.ask(model) for _ in range(3)]
        assert await gather(*requests) == ["model_load_failed"] * 3
        assert "bad magic" in requests[0].error.message
        assert await pool.ask(model) == "ok"
        pool.unload(model.spec)
        model.load_errors = ["bad disk"]
        assert await pool.ask(model) == "model_load_failed"
        assert reports == [("a", "bad magic")]


@in_virtual_time
async def test_one_replica_that_fails_to_load_refuses_nobody():
    async with FakePool() as pool:
        model = pool.add("a", replicas=2, load_errors=["bad luck"])
        assert await pool.ask(model) == "ok"


@in_virtual_time
async def test_a_worker_that_cannot_be_made_is_a_failed_load():
    def out_of_files(*_):
        raise OSError(24, "Too many open files")

    async with FakePool() as pool:
        model, pool.factory.make = pool.add("a"), out_of_files
        request = pool.ask(model)
        assert await request == "model_load_failed" and "open files" in request.error.message
        assert pool.state(model) == "unloaded"


@pytest.mark.parametrize(
    ("error", "code"),
    [(TooLarge("it needs 1 TiB"), "model_too_large"), (OSError("no disk"), "model_load_failed")],
)
@in_virtual_time
async def test_a_model_that_cannot_run_evicts_nothing(error, code):
    async with FakePool(models_max=1) as pool:
        await pool.ask(pool.add("good"))
        assert await pool.ask(pool.add("bad", fetch_error=error)) == code
        assert pool.loaded() == {"good"}


@pytest.mark.parametrize(("failures", "outcome"), [(1, "ok"), (2, "model_load_failed")])
@in_virtual_time
async def test_after_running_out_of_memory_all_is_evicted_for_one_more_try(failures, outcome):
    async with FakePool() as pool:
        await pool.ask(pool.add("pinned", memory=10, pin=True))
        await pool.ask(pool.add("idle", memory=10))
        model = pool.add("large", memory=10, load_errors=[OUT_OF_MEMORY] * failures)
        assert await pool.ask(model) == outcome
        assert len(model.workers) == 2 and pool.loaded() - {"large"} == {"pinned"}
