"""The interface through which the gateway starts, uses and stops any worker."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from backends.errors import BackendError
from backends.gguf.info import ModelInfo
from backends.spec import WorkerSpec
from backends.workers.connection import Connection
from backends.workers.files import ModelFiles
from backends.workers.prompts.cache import PromptCache

AUTOMATIC_SLOTS = 4
"""Without `parallel`, llama-server has this many slots, and they share one KV cache."""


@dataclass(frozen=True)
class Props:
    """A running worker's answer to `/props`."""

    raw: dict[str, Any]

    @classmethod
    async def ask(cls, connection: Connection) -> "Props":
        raw = await connection.call("/props")
        if not isinstance(raw, dict) or "default_generation_settings" not in raw:
            raise BackendError("its /props is not that of a llama-server")
        return cls(raw)

    @property
    def context_size(self) -> int:
        """The most tokens that one slot can hold."""
        return int(self.raw["default_generation_settings"].get("n_ctx") or 0)

    @property
    def slots(self) -> int:
        return int(self.raw.get("total_slots") or 1)

    @property
    def media_marker(self) -> str:
        return str(self.raw.get("media_marker") or "<__media__>")

    def shared_tokens(self, options: Mapping[str, str]) -> int:
        """The size of the KV cache that all slots share, or 0 if each slot has its own.

        /props does not say whether it is shared, so for an attached server whose preset does not
        say either, four slots are taken to mean llama-server's default.
        """
        is_automatic = self.slots == AUTOMATIC_SLOTS and not options.get("parallel", "").isdecimal()
        if self.slots == 1 or not (is_automatic or options.get("kv-unified") == "true"):
            return 0
        total = options.get("ctx-size", "")
        if "kv-unified-per-slot" in options and not total:
            return 0  # The cache then has room for every slot to be full.
        return max(self.context_size, int(total) if total.isdecimal() else 0)


class Worker(Protocol):
    """One run of a server that completes text. A restart makes a new Worker."""

    spec: WorkerSpec
    options: Mapping[str, str]
    """The spec's flags, with repositories replaced by local files, and with our defaults."""
    connection: Connection
    props: Props
    info: ModelInfo
    """The model's special tokens and chat template. A preset's template replaces the model's."""
    prompts: PromptCache | None
    """None until the worker has started, and for a foreign server."""
    files: ModelFiles
    shared_tokens: int
    """See `Props.shared_tokens`."""
    can_chat: bool
    """Whether the server's own chat route can render the model's template."""
    is_foreign: bool
    """Whether the server is not llama.cpp. It then has only OpenAI's routes and no `info`."""

    @property
    def pid(self) -> int | None: ...

    @property
    def log(self) -> list[str]:
        """The lines that the process has logged since `start`."""

    async def start(self) -> None:
        """Return when the server can take requests, or raise BackendError with the cause.

        There is no time limit while the load makes progress, so the caller may cancel this.
        """

    async def lost(self) -> str:
        """Wait until the process has ended, and return the cause."""

    async def crashed(self) -> bool:
        """After a WorkerLost: whether the process died by itself and was not killed."""

    async def stop(self, force: bool = False) -> None:
        """Release everything. Safe after a failed or cancelled start."""
