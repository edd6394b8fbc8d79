"""What workers did to one turn's prompt, over all the requests that the turn took."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(eq=False)
class WorkerRun:
    """One run of a worker, from its load to its stop. It can be kept when the worker is gone."""

    was_lost: bool = False


@dataclass(slots=True)
class Work:
    total: int = 0
    """The tokens of the prompt."""
    position: int = 0
    """How many of them are done."""
    cached: int | None = None
    """How many of them no request had to process. None until the worker has said."""
    processed: int = 0
    milliseconds: float = 0
    requests: int = 0
    _before: tuple[int, float] = (0, 0)

    def begin_request(self) -> None:
        self.requests += 1
        self._before = (self.processed, self.milliseconds)

    def add(self, report: Mapping[str, Any]) -> None:
        """Take one of llama-server's `prompt_progress` reports."""
        self.total = self.total or report["total"]
        self.position = min(report["processed"], self.total)
        self.cached = min(report["cache"], self.total if self.cached is None else self.cached)
        self.processed = self._before[0] + report["processed"] - report["cache"]
        self.milliseconds = self._before[1] + report["time_ms"]

    @property
    def timings(self) -> dict[str, Any]:
        """In llama-server's terms."""
        return {
            "cache_n": self.cached,
            "prompt_n": self.processed,
            "prompt_ms": self.milliseconds,
            "prompt_per_token_ms": self.milliseconds / max(self.processed, 1),
            "prompt_per_second": 1000 * self.processed / (self.milliseconds or 1),
        }
