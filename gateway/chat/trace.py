"""What happened to one request, gathered on its way for metrics and logs."""

import secrets
import time
from dataclasses import dataclass, field

from gateway.chat.events import Finish


@dataclass(slots=True)
class Trace:
    route: str
    id: str = field(default_factory=lambda: secrets.token_hex(12))
    began: float = field(default_factory=time.monotonic)
    model: str = ""
    """The preset's own name, never the client's spelling."""
    fell_back: bool = False
    queue_seconds: float | None = None
    first_token: float | None = None
    finishes: list[Finish] = field(default_factory=list)
    repairs: list[str] = field(default_factory=list)
    recoveries: list[str] = field(default_factory=list)
    schema_failures: int = 0
    status: int = 200
    error_code: str | None = None

    def answering_as(self, asked: str) -> str:
        """The name for a response: the client's own, unless another model answered."""
        return self.model if self.fell_back or not asked else asked
