"""Who is asking, and what they may do."""

from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from gateway.chat.request import Priority


@dataclass(frozen=True, slots=True)
class Caller:
    name: str = ""
    """The key's name in logs and metrics."""
    id: str = ""
    """A digest of the key, so it is the same on every gateway. Empty when no keys are set."""
    admin: bool = False
    models: tuple[str, ...] = ("*",)
    requests_per_minute: int | None = None
    tokens_per_minute: int | None = None
    concurrency: int | None = None
    priority: Priority = "normal"
    slots: int | None = None
    """How many of its requests run at once. The rest wait."""
    cache_owner: str = field(default="", compare=False)
    """Identifies the key or its `cache-group`. Callers with one owner share prompt caches."""
    has_neighbours: bool = field(default=False, compare=False)
    """Another key has a different `cache_owner`, so prompt caches must be kept apart."""

    @property
    def restricted(self) -> bool:
        """Whether the key has a list of models or a limit, and so may not see others' figures."""
        return not self.admin and self != Caller(self.name, self.id)

    @property
    def may_load(self) -> bool:
        """Whether it may load and unload. With no keys all may, as in llama-server's router."""
        return self.admin or not self.id

    def may_use(self, model: str) -> bool:
        """`model` must be a preset's own name, and not an alias."""
        return any(
            model == pattern or fnmatchcase(model.casefold(), pattern.casefold())
            for pattern in self.models
        )
