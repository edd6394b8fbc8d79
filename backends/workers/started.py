"""A worker that we start: llama-server, or the Python engine that stands in for it."""

import asyncio
import os
import re
import secrets
import time
from collections.abc import Iterable, Mapping
from functools import partial

from backends.errors import BackendError, WorkerRefused
from backends.gguf.info import ModelInfo, read_info
from backends.hub.fetch import token_for_urls
from backends.placement.choice import settings_from_variables
from backends.placement.plan import Placement
from backends.programs.advice import way_to_a_newer_build
from backends.programs.flags import Flags, arguments, binary_flags
from backends.spec import WorkerSpec
from backends.threads import in_background
from backends.workers.connection import Connection
from backends.workers.equivalents import equivalent_options
from backends.workers.files import ModelFiles
from backends.workers.launching import (
    SILENT_LOAD_SECONDS,
    error_lines,
    free_port,
    inherited_variables,
    is_error,
    is_taken,
)
from backends.workers.log import Log
from backends.workers.model_info import with_preset_template, with_workers_bos
from backends.workers.process import Process
from backends.workers.prompts.cache import PromptCache
from backends.workers.prompts.disk import DiskStore
from backends.workers.prompts.memory import memory_for_states
from backends.workers.prompts.opening import open_prompt_cache
from backends.workers.tuning import tuned_options
from backends.workers.worker import Props

TEMPLATE_ERROR = re.compile(r"chat template|--no-jinja", re.IGNORECASE)
PLAIN_TEMPLATE = ("--no-jinja", "--chat-template", "chatml")
START_TRIES = 5
QUICK_FAILURE_SECONDS = 5
PORT_ERROR = re.compile(r"couldn't bind|address already in use", re.IGNORECASE)
TOO_OLD = re.compile(
    r"unknown (model architecture|pre-tokenizer type|projector type)", re.IGNORECASE
)


class StartedWorker:
    """Owns one process and the connection to it."""

    props: Props
    info: ModelInfo
    prompts: PromptCache | None = None
    is_foreign = False
    shared_tokens = 0

    def __init__(
        self,
        spec: WorkerSpec,
        placement: Placement,
        log: Log,
        store: DiskStore | None,
        stall_seconds: float,
    ) -> None:
        self.spec = spec
        self.options = placement.options
        self.can_chat = True
        self._placement = placement
        self._log = log
        # A user who sets `slot-save-path` saves and restores slots without the gateway.
        self._store = None if "slot-save-path" in spec.options else store
        self._stall_seconds = stall_seconds
        self._process: Process | None = None
        self.files = ModelFiles.of_options(placement.options)

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process else None

    @property
    def log(self) -> list[str]:
        return self._process.log if self._process else []

    async def start(self) -> None:
        binary = self._placement.binary
        options = await in_background(lambda: tuned_options(self._placement))
        flags = await in_background(lambda: binary_flags(binary))
        if _names_a_built_in_template(options):
            options["jinja"] = "false"
        store = None
        own_cache = {}
        size = (settings_from_variables(self._placement.env) | options).get("cache-ram", "")
        if self._store and await self._can_save(self._store, options, flags):
            store, own_cache = self._store, {"cache-ram": size}
            # The worker's own cache would change slots without our knowing, so ours replaces it.
            options |= {"slot-save-path": str(store.folder), "cache-ram": "0"}
        options = await in_background(partial(equivalent_options, options, flags))
        argv = (binary, *arguments(options, flags))
        can_chat = await self._launch_with_own_template(argv)
        if not can_chat:
            # It can still complete the prompts that the gateway renders.
            argv = (binary, *arguments(_without_template(options), flags), *PLAIN_TEMPLATE)
            await self._launch(argv)
        in_effect = settings_from_variables(self._placement.env) | options
        self.shared_tokens = self.props.shared_tokens(in_effect)
        self.can_chat = can_chat and self.props.raw.get("chat_route", True)
        info = await in_background(
            lambda: with_preset_template(read_info(self.props.raw["model_path"]), options)
        )
        self.info = await with_workers_bos(info, self.connection, self.props.raw)
        self.prompts = await open_prompt_cache(self, store, binary, in_effect | own_cache)

    async def _can_save(self, store: DiskStore, options: Mapping[str, str], flags: Flags) -> bool:
        has_room = store.max_bytes or memory_for_states(options)
        has_flags = "slot-save-path" in flags and "cache-ram" in flags
        return bool(has_room and has_flags and await store.open())

    async def _launch_with_own_template(self, argv: tuple[str, ...]) -> bool:
        """False, with nothing running, if the binary cannot read the model's template."""
        try:
            await self._launch(argv)
        except BackendError as error:
            if not TEMPLATE_ERROR.search(str(error)):
                raise
            await self.stop()
            return False
        return True

    async def _launch(self, argv: tuple[str, ...]) -> None:
        env = {k: v for k, v in inherited_variables().items() if not k.startswith("HF_TOKEN")}
        env |= self._placement.env
        env |= await in_background(lambda: token_for_urls(self.spec.options, env))
        for _ in range(START_TRIES):
            port, key = free_port(), secrets.token_urlsafe(24)
            process, began = Process(self.spec.id, self._log), time.monotonic()
            await process.start(
                [*argv, "--host", "127.0.0.1", "--port", str(port)], env | {"LLAMA_API_KEY": key}
            )
            self._process = self._last_process = process
            self.connection = Connection(f"http://127.0.0.1:{port}", key, self._stall_seconds)
            if await self._loads(process, port):
                return
            cause = await self.lost()
            port_was_taken = any(map(PORT_ERROR.search, process.log)) or is_taken(port)
            if not port_was_taken and not _may_have_lost_its_log(process, began):
                break
            await self.stop(force=True)
        if any(map(TOO_OLD.search, process.log)):
            way = way_to_a_newer_build(self._placement.cache, self.spec, self._placement.binary)
            cause += f"\nThis build of llama.cpp is too old for this model. {way}"
        raise BackendError(cause)

    async def _loads(self, process: Process, port: int) -> bool:
        """Wait until the server is ready and return True, or until it has ended.

        Nothing is sent to the port before it is known to be the worker's.
        """
        began = last_progress = time.monotonic()
        listening, cpu_seconds = False, 0.0
        while process.exit_status is None:
            if not listening:
                listening = await _listens(process, port)
            if listening:
                try:
                    async with asyncio.timeout(5):
                        self.props = await Props.ask(self.connection)
                    return True
                except WorkerRefused as refusal:
                    if refusal.status == 503:  # "Loading model".
                        last_progress = time.monotonic()
                except (BackendError, TimeoutError):
                    pass
            elif (used := await in_background(process.cpu_seconds)) != cpu_seconds:
                # It may download a `model-url` before it listens, and the Python
                # engine loads first.
                last_progress, cpu_seconds = time.monotonic(), used
            if time.monotonic() - max(last_progress, process.last_output) > SILENT_LOAD_SECONDS:
                raise BackendError(
                    f"it has been silent for {SILENT_LOAD_SECONDS} s:\n{error_lines(process.log)}"
                )
            await asyncio.sleep(min(0.005 + (time.monotonic() - began) / 30, 0.25))
        return False

    async def lost(self) -> str:
        assert self._process
        name = os.path.basename(self._placement.binary)
        return f"{name} {await self._process.ended()}:\n{error_lines(self._process.log)}"

    async def crashed(self) -> bool:
        return await self._last_process.crashed()

    async def stop(self, force: bool = False) -> None:
        if self.prompts:
            await self.prompts.close()
        if self._process:
            await self.connection.close()
            await self._process.stop(0 if force else self.spec.stop_timeout)
            self._process = None


def _names_a_built_in_template(options: Mapping[str, str]) -> bool:
    """With Jinja on, llama-server takes any name but `chatml` as the text of the whole prompt."""
    template = options.get("chat-template", "chatml")
    return template != "chatml" and "{" not in template and "chat-template-file" not in options


def _without_template(options: Mapping[str, str]) -> dict[str, str]:
    return {
        name: value for name, value in options.items() if "template" not in name and name != "jinja"
    }


def _may_have_lost_its_log(process: Process, began: float) -> bool:
    """llama-server logs from a thread that it does not wait for, so a busy machine may lose the
    cause of a failure. A start that failed quickly is repeated to learn the cause.
    """
    is_quick = time.monotonic() - began < QUICK_FAILURE_SECONDS
    return is_quick and process.exit_status == 1 and not any(map(is_error, process.log))


async def _listens(process: Process, port: int) -> bool:
    if _announces(process.log, port):
        return True
    return await in_background(lambda: process.listens_on(port))


def _announces(log: Iterable[str], port: int) -> bool:
    """In a container, the listening process is not our child, so only the log shows the port."""
    return any(re.search(rf"listening on \S+:{port}\b", line) for line in log)
