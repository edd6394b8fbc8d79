"""What the request tells the parser about the reply to come."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Expectations:
    tools: Mapping[str, Any] = field(default_factory=dict)
    """Each offered tool's parameter schema."""
    allowed: Collection[str] = ()
    """The tools that may be called. A call to another is read, and dropped."""
    parallel: bool = True
    stream_arguments: bool = False
    lead: str = ""
    """The part of this turn that is already in the prompt. It is parsed, and not sent."""
    control_tokens: Collection[str] = ()
    """A marker that holds one of these counts only if that token was sampled."""
    json: bool = False
    """The answer is JSON, so a marker in one of its strings is text."""
