"""Runs templates, schemas and large bodies in child processes, where they stall nothing else."""

import asyncio
import contextlib
import pickle
import sys
from asyncio.subprocess import PIPE, Process
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Hashable
from typing import Any, TypeVar, cast

from gateway.chat.errors import GatewayError
from gateway.sandbox.child import MAX_SECONDS, SIZE

T = TypeVar("T")
JOBS_PER_LANE = 2
"""Each `key` has a lane for small jobs and one for large, so small ones never wait for large."""
LARGE_JOB_BYTES = 128 << 10
SLOW_SECONDS = 0.5
"""A small job that takes longer moves to the slow lane. This is time enough to start a child."""
SLOW_JOBS = 6
"""The size of the slow lane, which all keys share."""
GRACE_SECONDS = 2
"""A child ends itself at `MAX_SECONDS`. If it cannot, we kill it this much later."""


def template_overrun() -> GatewayError:
    message = (
        f"The chat template or a schema took over {MAX_SECONDS} s, or crashed. "
        "Check the model's template."
    )
    return GatewayError(500, message, code="template_error")


def schema_overrun() -> GatewayError:
    message = f"The schema took over {MAX_SECONDS} s or too much memory to check. Simplify it."
    return GatewayError(400, message, code="schema_too_complex")


class Sandbox:
    """Owns the child processes. One that fails or is interrupted is killed, and never reused."""

    def __init__(self) -> None:
        self._idle: list[Process] = []
        self._lanes: defaultdict[Hashable, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(JOBS_PER_LANE)
        )
        self._slow_lane = asyncio.Semaphore(SLOW_JOBS)

    async def run(
        self,
        key: Hashable,
        function: Callable[..., T],
        *args: Any,
        overrun: Callable[[], GatewayError] = template_overrun,
    ) -> T:
        """Call a module-level function in a child, and return its result or raise its GatewayError.

        Jobs with the same `key`, such as one worker's, queue together. `overrun` makes the error
        for a job that crashes or runs out of time.
        """
        job = pickle.dumps((function, args))
        async with self._lane(key, is_large=len(job) > LARGE_JOB_BYTES):
            child = await self._child()
            try:
                async with asyncio.timeout(MAX_SECONDS + GRACE_SECONDS):
                    result = await _exchange(child, job)
            except BaseException as error:
                _kill(child)
                if isinstance(error, asyncio.IncompleteReadError | OSError):
                    raise overrun() from error
                raise
        if len(self._idle) < JOBS_PER_LANE:
            self._idle.append(child)
        else:
            _kill(child)
        if isinstance(result, GatewayError):
            raise result
        return cast(T, result)

    @contextlib.asynccontextmanager
    async def _lane(self, key: Hashable, is_large: bool) -> AsyncIterator[None]:
        lane = self._lanes[key, is_large]

        async def move_to_slow_lane() -> None:
            nonlocal lane
            await asyncio.sleep(SLOW_SECONDS)
            await self._slow_lane.acquire()
            lane.release()
            lane = self._slow_lane

        await lane.acquire()
        moving = None if is_large else asyncio.create_task(move_to_slow_lane())
        try:
            yield
        finally:
            if moving:
                moving.cancel()
            lane.release()

    async def close(self) -> None:
        while self._idle:
            child = self._idle.pop()
            _kill(child)
            await child.wait()

    async def _child(self) -> Process:
        while self._idle:
            if (child := self._idle.pop()).returncode is None:
                return child
        argv = (sys.executable, "-P", "-m", "gateway.sandbox.child")
        return await asyncio.create_subprocess_exec(
            *argv, stdin=PIPE, stdout=PIPE, start_new_session=True
        )


async def _exchange(child: Process, job: bytes) -> Any:
    assert child.stdin and child.stdout
    child.stdin.writelines([SIZE.pack(len(job)), job])
    (size,) = SIZE.unpack(await child.stdout.readexactly(SIZE.size))
    return pickle.loads(await child.stdout.readexactly(size))


def _kill(child: Process) -> None:
    assert child.stdin
    child.stdin.close()
    with contextlib.suppress(ProcessLookupError):
        child.kill()
