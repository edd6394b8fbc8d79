"""Who is asking, and what they may do."""

from dataclasses import dataclass
from fnmatch import fnmatchcase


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

    def may_use(self, model: str) -> bool:
        """`model` is a preset's own name."""
        return any(
            model == pattern or fnmatchcase(model.casefold(), pattern.casefold())
            for pattern in self.models
        )
