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
AT_ONCE = 2
"""In each lane. A key has two lanes, so that its short jobs never wait for its long ones."""
LONG_JOB_BYTES = 128 << 10
QUICK_SECONDS = 0.5
"""Enough to start a child."""
SLOW_AT_ONCE = 6
"""A short job that turns out to be slow moves here, and leaves its lane to others."""
GRACE_SECONDS = 2
"""A child ends itself at its limit. One that cannot, such as a stopped one, is ended by us."""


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
    """Owns the child processes. One that fails or is interrupted is ended, and never reused."""

    def __init__(self) -> None:
        self._idle: list[Process] = []
        self._lanes: defaultdict[Hashable, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(AT_ONCE)
        )
        self._slow = 0

    async def run(
        self,
        key: Hashable,
        function: Callable[..., T],
        *args: Any,
        overrun: Callable[[], GatewayError] = template_overrun,
    ) -> T:
        """Call a module-level function in a child. It may raise GatewayError."""
        job = pickle.dumps((function, args))
        async with self._place(key, is_long=len(job) > LONG_JOB_BYTES):
            child = await self._child()
            try:
                async with asyncio.timeout(MAX_SECONDS + GRACE_SECONDS):
                    result = await _exchange(child, job)
            except BaseException as error:
                _end(child)
                if isinstance(error, asyncio.IncompleteReadError | OSError):
                    raise overrun() from error
                raise
        if len(self._idle) < AT_ONCE:
            self._idle.append(child)
        else:
            _end(child)
        if isinstance(result, GatewayError):
            raise result
        return cast(T, result)

    @contextlib.asynccontextmanager
    async def _place(self, key: Hashable, is_long: bool) -> AsyncIterator[None]:
        lane, moved = self._lanes[key, is_long], False
        timer: asyncio.TimerHandle | None = None

        def move_aside() -> None:
            nonlocal moved, timer
            if self._slow >= SLOW_AT_ONCE:
                timer = loop.call_later(QUICK_SECONDS, move_aside)
                return
            moved = True
            self._slow += 1
            lane.release()

        await lane.acquire()
        loop = asyncio.get_running_loop()
        if not is_long:
            timer = loop.call_later(QUICK_SECONDS, move_aside)
        try:
            yield
        finally:
            if timer:
                timer.cancel()
            if moved:
                self._slow -= 1
            else:
                lane.release()

    async def close(self) -> None:
        while self._idle:
            child = self._idle.pop()
            _end(child)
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


def _end(child: Process) -> None:
    assert child.stdin
    child.stdin.close()
    with contextlib.suppress(ProcessLookupError):
        child.kill()
