"""How much longer a reply may grow."""

from dataclasses import dataclass

from gateway.chat.events import Usage

CONTEXT_MARGIN = 32
"""A context with no more tokens left than this is full."""


@dataclass(frozen=True)
class Room:
    usage: Usage
    max_tokens: int | None
    context_size: int
    """0 for a server that does not say."""

    @property
    def is_at_limit(self) -> bool:
        return self.max_tokens is not None and self.usage.output >= self.max_tokens

    @property
    def fills_context(self) -> bool:
        return 0 < self.context_size <= self.usage.prompt + self.usage.output + CONTEXT_MARGIN

    @property
    def is_left(self) -> bool:
        return not (self.is_at_limit or self.fills_context)
