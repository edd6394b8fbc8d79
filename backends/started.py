"""A worker that we start: llama-server, or the Python engine that stands in for it."""

import asyncio
import contextlib
import os
import re
import secrets
import socket
import time
from collections.abc import Iterable

from backends.connection import Connection
from backends.errors import BackendError, WorkerLost
from backends.facts import with_preset_template
from backends.flags import arguments, binary_flags
from backends.gguf_info import GgufInfo, read_info
from backends.log import Log
from backends.placement import Placement
from backends.process import Process
from backends.slots import SlotStore, cache_key
from backends.spec import WorkerSpec
from backends.threads import in_background
from backends.worker import Props

# Variables that are ours, or that would make the worker a router or move it off the address we give it.
WITHHELD_VARIABLES = re.compile(r"LLAMA_GATEWAY_|LLAMA_ARG_(HOST|PORT|API_|MODELS_|SSL_)|HF_TOKEN")
TROUBLE = re.compile(r"error|fail|invalid|unknown|unable|cannot|out of memory|assert|exception", re.IGNORECASE)
TEMPLATE_TROUBLE = re.compile(r"chat template|--no-jinja", re.IGNORECASE)
PLAIN_TEMPLATE = ("--no-jinja", "--chat-template", "chatml")
SILENT_LOAD_SECONDS = 600
"""A load that neither logs nor answers for this long has hung."""

# The commands whose own Jinja failed on the model's template, so that only the first load pays for finding out.
_needs_plain_template: set[tuple[str, ...]] = set()


class StartedWorker:
    props: Props
    info: GgufInfo

    def __init__(
        self,
        spec: WorkerSpec,
        placement: Placement,
        replica: int,
        log: Log,
        slots: SlotStore | None,
        stall_seconds: float,
    ) -> None:
        self.spec = spec
        self.can_chat = True
        self._placement = placement
        self._replica = replica
        self._log = log
        # A preset with its own folder for slots manages them itself.
        self._slots = None if "slot-save-path" in spec.options else slots
        self._stall_seconds = stall_seconds
        self._process: Process | None = None
        self._key = secrets.token_urlsafe(24)

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process else None

    @property
    def log(self) -> list[str]:
        return self._process.log if self._process else []

    async def start(self) -> None:
        binary, options = self._placement.binary, dict(self._placement.options)
        flags = await in_background(lambda: binary_flags(binary))
        if self._slots and "slot-save-path" in flags and (folder := self._slots.folder()):
            options["slot-save-path"] = str(folder)
        else:
            self._slots = None
        argv = (binary, *arguments(options, flags))
        if argv not in _needs_plain_template:
            try:
                await self._launch(argv)
            except BackendError as error:
                if not TEMPLATE_TROUBLE.search(str(error)):
                    raise
                await self.stop()
                _needs_plain_template.add(argv)
        if plain := argv in _needs_plain_template:
            # It can still complete the prompts that the gateway renders.
            others = {name: value for name, value in options.items() if "template" not in name and name != "jinja"}
            argv = (binary, *arguments(others, flags), *PLAIN_TEMPLATE)
            await self._launch(argv)
        self.can_chat = not plain and self.props.raw.get("chat_route", True)
        self.info = await in_background(lambda: with_preset_template(read_info(self.props.raw["model_path"]), options))
        if self._slots:
            self._cache_key = cache_key(binary, self.props.raw.get("build_info"), options, self._replica)
            try:
                await self._slots.restore(self.connection, self._cache_key, self.props.slots)
            except WorkerLost:
                await self.stop(force=True)
                await self._launch(argv)

    async def _launch(self, argv: tuple[str, ...]) -> None:
        port = _free_port()
        env = {name: value for name, value in os.environ.items() if not WITHHELD_VARIABLES.match(name)}
        process = Process(self.spec.id, self._log)
        await process.start(
            [*argv, "--host", "127.0.0.1", "--port", str(port)],
            env | dict(self._placement.env) | {"LLAMA_API_KEY": self._key},
        )
        self._process = process
        self.connection = Connection(f"http://127.0.0.1:{port}", self._key, self._stall_seconds)
        began = time.monotonic()
        while process.exit_status is None:
            with contextlib.suppress(BackendError, TimeoutError):
                self.props = await asyncio.wait_for(Props.ask(self.connection), 5)
                return
            if time.monotonic() - process.last_output > SILENT_LOAD_SECONDS:
                raise BackendError(f"it has been silent for {SILENT_LOAD_SECONDS} s:\n{_telling_lines(process.log)}")
            await asyncio.sleep(min(0.005 + (time.monotonic() - began) / 30, 0.25))
        raise BackendError(await self.lost())

    async def lost(self) -> str:
        assert self._process
        name = os.path.basename(self._placement.binary)
        return f"{name} {await self._process.ended()}:\n{_telling_lines(self._process.log)}"

    async def save_cache(self) -> None:
        if self._slots:
            await self._slots.save(self.connection, self._cache_key, self.props.slots)

    async def stop(self, force: bool = False) -> None:
        if self._process:
            await self.connection.close()
            await self._process.stop(0 if force else self.spec.stop_timeout)
            self._process = None


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def _telling_lines(log: Iterable[str]) -> str:
    lines = list(log)[-60:]
    return "\n".join([line for line in lines if TROUBLE.search(line)][-8:] or lines[-5:])
