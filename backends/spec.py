"""The settings that identify a worker."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

PORT, PID = "${PORT}", "${PID}"
"""What a command line may hold in place of its port and its process id."""
AUTO_CONTEXT = -1
"""The `max_context` of a model that gets as much as this machine's memory holds."""


@dataclass(frozen=True)
class WorkerSpec:
    """A worker's settings: those that identify it, and those that say how it is kept running."""

    id: str
    """The name of the first model that uses this worker."""
    options: Mapping[str, str] = field(default_factory=dict)
    """llama-server flags by canonical long name, such as `model`, `hf-repo` and `ctx-size`.

    A switch is "true" or "false" under its positive name.
    """
    binary: str | None = None
    urls: tuple[str, ...] = ()
    """Running servers to attach to, in place of starting one."""
    api_key: str | None = field(default=None, repr=False)
    """The key that the servers at `urls` ask for."""
    remote_model: str = ""
    """The model's name at a server that has several."""
    likely_remote_model: str = ""
    """The name of its section, unless several sections of their own share this worker."""
    command: tuple[str, ...] = field(default=(), repr=False)
    """The user's own command line, in place of our llama-server."""
    stop_command: tuple[str, ...] = field(default=(), repr=False)
    command_url: str = f"http://127.0.0.1:{PORT}"
    health_path: str = ""
    memory: int = 0
    gpu_memory: int = 0
    """With `memory`, the bytes that `command` is declared to take."""
    load_on_startup: bool = False
    stop_timeout: float = 10.0
    backend: str = "auto"
    engine: str = "llama-server"
    env: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    """Variables for the worker's process."""
    max_context: int = 0
    """Without `ctx-size`, the model gets its trained context, but no more than this."""
    replicas: int = 1
    pin: bool = False
    sleep_idle_seconds: float = 0
    """Not above 0 means never."""

    @cached_property
    def identity(self) -> Hashable:
        """Equal for two specs if one process could serve both. Such models share a worker."""
        launch = (self.binary, self.backend, self.engine, self.env, self.max_context)
        command = (self.command, self.stop_command, self.command_url, self.health_path)
        server = (self.urls, self.api_key, self.remote_model)
        return (frozenset(self.options.items()), *server, *launch, *command)

    @property
    def is_external(self) -> bool:
        """Its program and its files are the user's business."""
        return bool(self.urls or self.command)

    @cached_property
    def load_key(self) -> Hashable:
        """The identity and the number of copies. An edit that keeps both restarts nothing."""
        return (self.identity, self.replicas, self.urls and self.likely_remote_model)

    @property
    def context_size(self) -> int | None:
        """Tokens for each slot, as far as the settings alone tell."""
        total, slots = self.options.get("ctx-size", ""), self.options.get("parallel", "")
        if not total.isdecimal() or not int(total):
            return None
        shared = self.options.get("kv-unified") == "true" or not slots.isdecimal()
        return int(total) if shared else int(total) // max(int(slots), 1)
