"""The settings that identify a worker."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class WorkerSpec:
    """Everything that needs a load. Models with equal specs share one worker."""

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
    load_on_startup: bool = False
    stop_timeout: float = 10.0

    @property
    def context_size(self) -> int | None:
        """Tokens for each slot, as far as the settings alone tell."""
        total, slots = self.options.get("ctx-size", ""), self.options.get("parallel", "")
        if not total.isdecimal() or not int(total):
            return None
        shared = self.options.get("kv-unified") == "true" or not slots.isdecimal()
        return int(total) if shared else int(total) // max(int(slots), 1)
