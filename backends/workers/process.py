"""A child process that keeps its last log lines and cannot outlive us."""

import asyncio
import contextlib
import logging
import os
import signal
import time
from asyncio.subprocess import DEVNULL, PIPE, STDOUT
from collections.abc import Callable, Iterator, Mapping, Sequence

import psutil

from backends.errors import BackendError
from backends.workers.log import Log

logger = logging.getLogger(__name__)
MAX_LINE_BYTES = 4000
DYING_SECONDS = 1
_KILLS = (signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
# A wrapper script reports a signal as 128 and its number.
_ENDED_FROM_OUTSIDE = {0, *(-kill for kill in _KILLS), *(128 + kill for kill in _KILLS)}

# The shell blocks on a pipe that only we hold. However we end, SIGKILL included, the pipe closes
# and the shell kills the child's whole process group, which covers wrapper scripts too.
# If the pipe closes before we have sent a line, we have died. The shell then first runs its
# arguments, which stop what is outside the group, such as a container.
WATCHDOG = 'read _ || "$@"; kill -KILL -$0'


class Process:
    def __init__(self, name: str, log: Log) -> None:
        self._name = name
        self._log = log
        self._first_line = log.total
        self.last_output = time.monotonic()

    async def start(
        self,
        argv: Sequence[str],
        env: Mapping[str, str],
        if_orphaned: Callable[[], Sequence[str]] = tuple,
    ) -> None:
        """`if_orphaned` gives a command to run if we die before `stop`."""
        try:
            self._child = await asyncio.create_subprocess_exec(
                *argv, env=env, stdin=DEVNULL, stdout=PIPE, stderr=STDOUT, start_new_session=True
            )
        except OSError as error:
            raise BackendError(f"cannot run {argv[0]}: {error.strerror}") from error
        watchdog = ["/bin/sh", "-c", WATCHDOG, str(self.pid), *if_orphaned()]
        try:
            self._watchdog = await asyncio.create_subprocess_exec(
                *watchdog,
                env=env,
                stdin=PIPE,
                stdout=DEVNULL,
                stderr=DEVNULL,
                start_new_session=True,
            )
        except BaseException:
            self._signal(signal.SIGKILL)
            raise
        self._reader = asyncio.create_task(self._read_log())

    @property
    def pid(self) -> int:
        return self._child.pid

    @property
    def log(self) -> list[str]:
        return self._log.since(self._first_line)

    @property
    def exit_status(self) -> int | None:
        return self._child.returncode

    def listens_on(self, port: int) -> bool:
        """Whether the process or one of its children listens on the port. This blocks."""
        for member in self._process_tree():
            with contextlib.suppress(psutil.Error):
                sockets = member.net_connections("tcp4")
                if any(
                    each.status == psutil.CONN_LISTEN and each.laddr.port == port
                    for each in sockets
                ):
                    return True
        return False

    def cpu_seconds(self) -> float:
        """The CPU time of the process and its children. This blocks."""
        total = 0.0
        for member in self._process_tree():
            with contextlib.suppress(psutil.Error):
                times = member.cpu_times()
                total += times.user + times.system
        return total

    def _process_tree(self) -> Iterator[psutil.Process]:
        with contextlib.suppress(psutil.Error):
            parent = psutil.Process(self.pid)
            yield parent
            yield from parent.children(recursive=True)

    async def ended(self) -> str:
        """Wait for the process to end, and return a phrase that says how."""
        status = await self._child.wait()
        await asyncio.wait([self._reader], timeout=1)
        if status < 0:
            return f"was killed by {signal.Signals(-status).name}"
        return f"exited with status {status}"

    async def crashed(self) -> bool:
        """Sockets close a moment before their process's exit is known, so this waits a little."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(DYING_SECONDS):
                return await self._child.wait() not in _ENDED_FROM_OUTSIDE
        return False

    async def stop(self, grace: float) -> None:
        if self.exit_status is None:
            self._signal(signal.SIGTERM)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(grace):
                    await self._child.wait()
        assert self._watchdog.stdin
        if not self._watchdog.stdin.is_closing():
            self._watchdog.stdin.write(b"\n")
        self._watchdog.stdin.close()
        if self.exit_status is None:
            self._signal(signal.SIGKILL)
        await self._watchdog.wait()
        await self.ended()
        self._reader.cancel()

    def _signal(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, number)

    async def _read_log(self) -> None:
        assert self._child.stdout
        rest = b""
        while data := await self._child.stdout.read(65536):
            self.last_output = time.monotonic()
            *lines, rest = (rest[:MAX_LINE_BYTES] + data).split(b"\n")
            self._keep(lines)
        self._keep([rest])

    def _keep(self, lines: list[bytes]) -> None:
        for line in filter(None, lines):
            text = line[:MAX_LINE_BYTES].decode(errors="replace").rstrip()
            self._log.add(text)
            logger.debug("%s: %s", self._name, text)
