"""Runs templates and schemas in child processes, so that one that loops stalls nothing else."""

import asyncio
import contextlib
import pickle
import sys
from asyncio.subprocess import PIPE, Process
from collections import defaultdict
from collections.abc import Callable, Hashable
from typing import Any, TypeVar, cast

from gateway.chat.errors import GatewayError
from gateway.sandbox.child import MAX_SECONDS, SIZE

T = TypeVar("T")
AT_ONCE = 2
"""For each key, so that a bad template can only hold up its own model."""


class Sandbox:
    """Owns the child processes. One that fails or is interrupted is ended, and never reused."""

    def __init__(self) -> None:
        self._idle: list[Process] = []
        self._turns: defaultdict[Hashable, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(AT_ONCE)
        )

    async def run(self, key: Hashable, function: Callable[..., T], *args: Any) -> T:
        """Call a module-level function in a child. It may raise GatewayError."""
        job = pickle.dumps((function, args))
        async with self._turns[key]:
            child = await self._child()
            try:
                assert child.stdin and child.stdout
                child.stdin.write(SIZE.pack(len(job)) + job)
                (size,) = SIZE.unpack(await child.stdout.readexactly(SIZE.size))
                result = pickle.loads(await child.stdout.readexactly(size))
            except BaseException as error:
                _end(child)
                if not isinstance(error, asyncio.IncompleteReadError | OSError):
                    raise
                message = (
                    f"The chat template or a schema took over {MAX_SECONDS} s, or crashed. "
                    "Check the model's template."
                )
                raise GatewayError(500, message, code="template_error") from error
        if len(self._idle) < AT_ONCE:
            self._idle.append(child)
        else:
            _end(child)
        if isinstance(result, GatewayError):
            raise result
        return cast(T, result)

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


def _end(child: Process) -> None:
    assert child.stdin
    child.stdin.close()
    with contextlib.suppress(ProcessLookupError):
        child.kill()
