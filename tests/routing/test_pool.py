"""The pool's lookups and refusals, with no worker process."""

import asyncio

import pytest

from backends.spec import WorkerSpec
from gateway.chat.errors import Unavailable
from gateway.routing import crashes
from gateway.routing.deployment import CRASH_LOOP
from gateway.routing.pool import Pool
from gateway.routing.ticket import Ticket
from gateway.settings import Settings

SPEC = WorkerSpec("a", {"model": "/missing/a.gguf"}, binary="/missing/llama-server")


def new_pool(**settings):
    return Pool(Settings(**settings), [SPEC], lambda *_: None)


async def refusal(pool):
    with pytest.raises(Unavailable) as caught:
        async with pool.lease(SPEC, Ticket()):
            pass
    return caught.value.code


def test_only_a_lease_sets_up_a_worker_that_an_edit_removed():
    async def scenario():
        pool = new_pool()
        pool.configure([])
        pool.unload(SPEC)
        pool.keep_alive(SPEC, 5)
        assert (pool.find(SPEC), pool.deployments) == (None, [])
        request = asyncio.create_task(refusal(pool))
        await asyncio.sleep(0)
        assert [deployment.retired for deployment in pool.deployments] == [True]
        assert await request == "model_load_failed"
        assert pool.deployments == []

    asyncio.run(scenario())


def test_a_full_queue_and_a_crash_loop_leave_the_request_to_another_model():
    async def scenario():
        pool = new_pool(queue_max=1)
        codes = await asyncio.gather(refusal(pool), refusal(pool))
        assert codes == ["model_load_failed", "queue_full"]
        (replica,) = pool.find(SPEC).replicas
        replica.failures = CRASH_LOOP
        replica.retry_at += 60
        assert await refusal(pool) == "crash_loop"

    asyncio.run(scenario())


def test_an_edit_sets_models_max_only_if_it_gives_one():
    pool = new_pool(models_max=2)
    pool.configure([SPEC])
    assert pool.models_max == 2
    pool.configure([SPEC], models_max=0)
    assert pool.models_max == 0


def test_blame_for_a_crash_runs_out_and_leaves_a_suspect(monkeypatch):
    record = crashes.CrashRecord()
    record.note_crash(1, ran_as_suspect=True)
    monkeypatch.setattr(crashes, "BLAME_SECONDS", 0)
    record.note_crash(2, ran_as_suspect=True)
    assert [record.is_guilty(1), record.is_guilty(2), record.is_suspect(2)] == [True, False, True]


@pytest.mark.parametrize(
    ("kind", "spec"),
    [
        ("AttachedWorker", WorkerSpec("a", urls=("http://127.0.0.1:1",))),
        ("CommandWorker", WorkerSpec("a", command=("true", "${PORT}"))),
    ],
)
def test_a_worker_that_cannot_be_made_is_a_failed_load(monkeypatch, kind, spec):
    def out_of_files(*_):
        raise OSError(24, "Too many open files")

    async def scenario():
        pool = Pool(Settings(), [spec], lambda *_: None)
        with pytest.raises(Unavailable, match="Too many open files"):
            await pool.load(spec)
        assert pool.find(spec).state == "unloaded"
        await pool.close()

    monkeypatch.setattr(f"gateway.routing.lifecycle.{kind}", out_of_files)
    asyncio.run(asyncio.wait_for(scenario(), 30))


def test_an_unload_ends_when_the_only_request_has_left_during_placement():
    async def scenario():
        spec = WorkerSpec("a", command=("true", "${PORT}"))
        pool = Pool(Settings(), [spec], lambda *_: None)
        request = asyncio.create_task(pool.load(spec))
        await asyncio.sleep(0)
        assert pool.find(spec).placing
        pool.unload(spec)
        request.cancel()
        await pool.until(lambda: pool.find(spec).leave_after is None)

    asyncio.run(asyncio.wait_for(scenario(), 30))
