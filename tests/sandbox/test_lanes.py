"""The order in which the sandbox runs jobs."""

import asyncio
import time

from gateway.sandbox.parent import JOBS_PER_LANE, Sandbox


def test_slow_jobs_make_way_for_a_quick_one_and_give_their_places_back(monkeypatch):
    monkeypatch.setattr("gateway.sandbox.parent.SLOW_SECONDS", 0.01)
    monkeypatch.setattr("gateway.sandbox.parent.SLOW_JOBS", JOBS_PER_LANE)

    async def scenario():
        sandbox = Sandbox()
        for _ in range(2):
            jobs = [sandbox.run("key", time.sleep, 60) for _ in range(JOBS_PER_LANE)]
            slow = list(map(asyncio.create_task, jobs))
            await asyncio.sleep(0)
            assert await sandbox.run("key", abs, -1) == 1
            assert all(job.cancel() for job in slow)
            await asyncio.wait(slow)
        await sandbox.close()

    asyncio.run(scenario())
