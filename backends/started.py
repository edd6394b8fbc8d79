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
from backends.facts import with_preset_template
from backends.flags import arguments, binary_flags
from backends.gguf_info import GgufInfo, read_info
from backends.hub import fetch_files
from backends.process import Process
from backends.spec import WorkerSpec
from backends.threads import in_background
from backends.worker import LOG_LINES, Props

# Variables that are ours, or that would make the worker a router or move it off the address we give it.
WITHHELD_VARIABLES = re.compile(r"LLAMA_GATEWAY_|LLAMA_ARG_(HOST|PORT|API_|MODELS_|SSL_)|HF_TOKEN")
TROUBLE = re.compile(r"error|fail|invalid|unknown|unable|cannot|out of memory|assert|exception", re.IGNORECASE)
TEMPLATE_TROUBLE = re.compile(r"chat template|--no-jinja", re.IGNORECASE)
PLAIN_TEMPLATE = ("--no-jinja", "--chat-template", "chatml")

# The commands whose own Jinja failed on the model's template, so that only the first load pays for finding out.
_needs_plain_template: set[tuple[str, ...]] = set()


class StartedWorker:
    props: Props
    info: GgufInfo

    def __init__(self, spec: WorkerSpec, default_binary: str | None) -> None:
        self.spec = spec
        self.log: deque[str] = deque(maxlen=LOG_LINES)
        self._binary = spec.binary or default_binary
        self._process: Process | None = None
        self._key = secrets.token_urlsafe(24)
        self.can_chat = True

    async def start(self) -> None:
        binary, options = await in_background(lambda: (ensure_binary(self._binary), fetch_files(self.spec.options)))
        flags = await in_background(lambda: binary_flags(binary))
        argv = (binary, *arguments(options, flags))
        if argv not in _needs_plain_template:
            try:
                await self._launch(argv)
            except BackendError as error:
                if not TEMPLATE_TROUBLE.search(str(error)):
                    raise
                await self.stop()
                _needs_plain_template.add(argv)
        self.can_chat = argv not in _needs_plain_template
        if not self.can_chat:
            # It can still complete the prompts that the gateway renders.
            plain = {name: value for name, value in options.items() if "template" not in name and name != "jinja"}
            await self._launch((binary, *arguments(plain, flags), *PLAIN_TEMPLATE))
        self.can_chat = self.can_chat and self.props.raw.get("chat_route", True)
        self.info = await in_background(lambda: with_preset_template(read_info(self.props.raw["model_path"]), options))

    async def _launch(self, argv: tuple[str, ...]) -> None:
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

    async def lost(self) -> str:
        assert self._process
        return f"llama-server {await self._process.ended()}:\n{_telling_lines(self.log)}"

    async def stop(self) -> None:
        if self._process:
            await self._process.stop(self.spec.stop_timeout)
            await self.connection.close()
            self._process = None


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def _telling_lines(log: Iterable[str]) -> str:
    lines = list(log)[-60:]
    return "\n".join([line for line in lines if TROUBLE.search(line)][-8:] or lines[-5:])
