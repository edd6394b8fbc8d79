"""A llama-server that we start."""

import asyncio
import contextlib
import os
import re
import secrets
import socket
import time
from collections import deque
from collections.abc import Iterable

from backends.binaries import ensure_binary
from backends.connection import Connection
from backends.errors import BackendError
from backends.flags import arguments, binary_flags
from backends.hub import fetch_files
from backends.process import Process
from backends.spec import WorkerSpec
from backends.threads import in_background
from backends.worker import LOG_LINES, Props

# Variables that are ours, or that would make the worker a router or move it off the address we give it.
WITHHELD_VARIABLES = re.compile(r"LLAMA_GATEWAY_|LLAMA_ARG_(HOST|PORT|API_|MODELS_|SSL_)|HF_TOKEN")
TROUBLE = re.compile(r"error|fail|invalid|unknown|unable|cannot|out of memory|assert|exception", re.IGNORECASE)


class StartedWorker:
    props: Props

    def __init__(self, spec: WorkerSpec, default_binary: str | None) -> None:
        self.spec = spec
        self.log: deque[str] = deque(maxlen=LOG_LINES)
        self._binary = spec.binary or default_binary
        self._process: Process | None = None
        self._key = secrets.token_urlsafe(24)

    async def start(self) -> None:
        argv = await in_background(self._command)
        port = _free_port()
        env = {name: value for name, value in os.environ.items() if not WITHHELD_VARIABLES.match(name)}
        env["LLAMA_API_KEY"] = self._key
        process = Process(self.spec.id, self.log)
        await process.start([*argv, "--host", "127.0.0.1", "--port", str(port)], env)
        self._process = process
        self.connection = Connection(f"http://127.0.0.1:{port}", self._key)
        began = time.monotonic()
        while process.exit_status is None:
            with contextlib.suppress(BackendError, TimeoutError):
                self.props = await asyncio.wait_for(Props.ask(self.connection), 5)
                return
            await asyncio.sleep(min(0.005 + (time.monotonic() - began) / 30, 0.25))
        raise BackendError(await self.lost())

    def _command(self) -> list[str]:
        binary = ensure_binary(self._binary)
        return [binary, *arguments(fetch_files(self.spec.options), binary_flags(binary))]

    async def lost(self) -> str:
        assert self._process
        return f"llama-server {await self._process.ended()}:\n{_telling_lines(self.log)}"

    async def stop(self) -> None:
        if self._process:
            await self._process.stop(self.spec.stop_timeout)
            await self.connection.close()


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def _telling_lines(log: Iterable[str]) -> str:
    lines = list(log)[-60:]
    return "\n".join([line for line in lines if TROUBLE.search(line)][-8:] or lines[-5:])
