"""What the gateway asks of any worker."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from backends.errors import BackendError
from backends.gguf.info import ModelInfo
from backends.spec import WorkerSpec
from backends.workers.connection import Connection
from backends.workers.equivalents import equivalent_fields
from backends.workers.files import ModelFiles
from backends.workers.prompts.cache import PromptCache

AUTOMATIC_SLOTS = 4
"""Without `parallel`, llama-server has this many, and they share one cache."""


@dataclass(frozen=True)
class Props:
    """What a running worker says about itself."""

    raw: dict[str, Any]

    @classmethod
    async def ask(cls, connection: Connection) -> "Props":
        raw = await connection.call("/props")
        if not isinstance(raw, dict) or "default_generation_settings" not in raw:
            raise BackendError("its /props is not that of a llama-server")
        return cls(raw)

    @property
    def context_size(self) -> int:
        """Tokens for each slot."""
        return int(self.raw["default_generation_settings"].get("n_ctx") or 0)

    @property
    def slots(self) -> int:
        return int(self.raw.get("total_slots") or 1)

    @property
    def media_marker(self) -> str:
        return str(self.raw.get("media_marker") or "<__media__>")

    def shared_tokens(self, options: Mapping[str, str]) -> int:
        """The size of the one cache that all slots draw on, or 0 if each has its own.

        /props does not tell, so for an attached server with no options this is a guess.
        """
        is_automatic = self.slots == AUTOMATIC_SLOTS and not options.get("parallel", "").isdecimal()
        if self.slots == 1 or not (is_automatic or options.get("kv-unified") == "true"):
            return 0
        whole = options.get("ctx-size", "")
        if "kv-unified-per-slot" in options and not whole:
            return 0  # The cache is then sized for all slots.
        return max(self.context_size, int(whole) if whole.isdecimal() else 0)

    def fitted(self, body: dict[str, Any]) -> dict[str, Any]:
        """A request for text, with the values that this worker might refuse replaced by
        their equivalents.
        """
        return equivalent_fields(body, self.context_size)


class Worker(Protocol):
    """One life of a server that completes text: started once, stopped once."""

    spec: WorkerSpec
    options: Mapping[str, str]
    """Those of the spec, with local files and our defaults."""
    connection: Connection
    props: Props
    info: ModelInfo
    """With the template that the preset chooses."""
    prompts: PromptCache | None
    """None until it has started, and for a foreign server."""
    files: ModelFiles
    shared_tokens: int
    """See `Props.shared_tokens`."""
    can_chat: bool
    """Whether its own chat route knows the model's template."""
    is_foreign: bool
    """It is no llama.cpp, and has only OpenAI's routes. Nothing is known of its model."""

    @property
    def pid(self) -> int | None: ...

    @property
    def log(self) -> list[str]:
        """What it has written in this life."""

    async def start(self) -> None:
        """Return when it can take requests, or raise BackendError with the cause.

        It waits for as long as the server shows signs of life, so the caller may cancel it.
        """

    async def lost(self) -> str:
        """Wait until it is gone, and say why."""

    async def crashed(self) -> bool:
        """Once a request has lost it: whether it ended by its own fault, and not by a kill."""

    async def stop(self, force: bool = False) -> None:
        """Release everything. Safe after a failed or cancelled start."""
