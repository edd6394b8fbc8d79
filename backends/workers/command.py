"""A server that the user's own command line starts."""

import asyncio
import logging
import os
import time
from collections.abc import Iterable
from urllib.parse import urlsplit

from backends.errors import BackendError, WorkerLost, WorkerRefused
from backends.spec import PID, PORT, WorkerSpec
from backends.workers.attached import AttachedWorker, find_server
from backends.workers.files import ModelFiles
from backends.workers.identify import Server, StillLoading
from backends.workers.launching import (
    SILENT_LOAD_SECONDS,
    error_lines,
    free_port,
    inherited_variables,
    is_taken,
)
from backends.workers.log import Log
from backends.workers.process import Process

logger = logging.getLogger(__name__)


class CommandWorker(AttachedWorker):
    """Owns a process, and attaches to the server that it is or that it runs."""

    def __init__(self, spec: WorkerSpec, log: Log, stall_seconds: float) -> None:
        self._port = str(free_port())
        super().__init__(spec, spec.command_url.replace(PORT, self._port), stall_seconds)
        self.files = ModelFiles.of_command(spec.command)
        self._log = log
        self._process = Process(spec.id, log)
        self._is_running = False
        inherited = inherited_variables()
        inherited.pop("LLAMA_API_KEY", None)  # It is the gateway's own.
        self._env = inherited | {name: value.replace(PORT, self._port) for name, value in spec.env}

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._is_running else None

    @property
    def log(self) -> list[str]:
        return self._process.log

    async def start(self) -> None:
        address = urlsplit(self._url)
        if address.hostname in ("127.0.0.1", "localhost") and is_taken(address.port or 0):
            raise BackendError(f"another program has its port, {address.port}; use {PORT} in `cmd`")
        await self._process.start(self._filled(self.spec.command), self._env, self._stop_command)
        self._is_running = True
        await self._attach(await self._server_once_ready())

    def _filled(self, words: Iterable[str]) -> list[str]:
        return [word.replace(PORT, self._port) for word in words]

    def _stop_command(self) -> list[str]:
        return [
            w.replace(PID, str(self._process.pid)) for w in self._filled(self.spec.stop_command)
        ]

    async def _server_once_ready(self) -> Server:
        began = time.monotonic()
        while self._process.exit_status is None:
            try:
                return await find_server(self.spec, self._url)
            except (StillLoading, WorkerLost, WorkerRefused) as waiting:
                if isinstance(waiting, WorkerRefused) and waiting.status < 500:
                    raise BackendError(f"{waiting}. Check the preset's `api-key`.") from None
                if time.monotonic() - self._process.last_output > SILENT_LOAD_SECONDS:
                    raise BackendError(
                        f"it has been silent for {SILENT_LOAD_SECONDS} s, and at {self._url} "
                        f"{waiting}:\n{error_lines(self.log)}"
                    ) from None
            await asyncio.sleep(min(0.02 + (time.monotonic() - began) / 30, 0.25))
        advice = "\n`cmd` must stay in the foreground." if self._process.exit_status == 0 else ""
        raise BackendError(await self.lost() + advice)

    async def lost(self) -> str:
        name = os.path.basename(self.spec.command[0])
        return f"{name} {await self._process.ended()}:\n{error_lines(self.log)}"

    async def crashed(self) -> bool:
        return await self._process.crashed()

    async def stop(self, force: bool = False) -> None:
        """`cmd-stop` runs even if the process has ended, since a container outlives its client."""
        await super().stop()
        if self._is_running:
            self._is_running = False
            try:
                await self._run_stop_command()
            finally:
                await self._process.stop(0 if force else self.spec.stop_timeout)

    async def _run_stop_command(self) -> None:
        if not (words := self._stop_command()):
            return
        stopper = Process(self.spec.id, self._log)
        try:
            await stopper.start(words, self._env)
        except BackendError as error:
            logger.warning("cmd-stop of %s: %s", self.spec.id, error)
            return
        try:
            # `docker stop` itself waits as long as our default, before it kills.
            async with asyncio.timeout(2 * self.spec.stop_timeout):
                how = await stopper.ended()
        except TimeoutError:
            how = "took too long"
        finally:
            await stopper.stop(0)
        if stopper.exit_status:
            logger.warning("cmd-stop of %s %s: %s", self.spec.id, how, error_lines(stopper.log))
