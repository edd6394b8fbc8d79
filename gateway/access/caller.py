"""Who is asking, and what they may do."""

from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from gateway.chat.request import Priority


@dataclass(frozen=True, slots=True)
class Caller:
    name: str = ""
    """For logs. It is never the key."""
    id: str = ""
    """The same on every gateway that has this key. Empty when no keys are set."""
    admin: bool = False
    models: tuple[str, ...] = ("*",)
    requests_per_minute: int | None = None
    tokens_per_minute: int | None = None
    concurrency: int | None = None
    priority: Priority = "normal"
    slots: int | None = None
    """How many of its requests run at once. The rest wait."""
    cache_owner: str = field(default="", compare=False)
    """Prompt caches are shared between callers that have the same: a key, or a group of keys."""
    has_neighbours: bool = field(default=False, compare=False)
    """Some key has another `cache_owner`."""

    @property
    def restricted(self) -> bool:
        """It has a list of models or a limit, so it is one tenant among others."""
        return not self.admin and self != Caller(self.name, self.id)

    @property
    def may_load(self) -> bool:
        """Whether it may load and unload. With no keys all may, as in llama-server's router."""
        return self.admin or not self.id

    def may_use(self, model: str) -> bool:
        """`model` is a preset's own name."""
        return any(
            model == pattern or fnmatchcase(model.casefold(), pattern.casefold())
            for pattern in self.models
        )
