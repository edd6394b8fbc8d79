"""What workers did to one turn's prompt, over all the requests that the turn took."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from backends.progress import PromptProgress


@dataclass(eq=False)
class WorkerRun:
    """One run of a worker, from its load to its stop. It can be kept when the worker is gone."""

    was_lost: bool = False


@dataclass(slots=True)
class Work:
    total: int = 0
    """The tokens of the prompt."""
    cached: int | None = None
    """How many of them no request had to process. None until the worker has said."""
    processed: int = 0
    milliseconds: float = 0
    requests: int = 0
    progress: PromptProgress = field(default_factory=PromptProgress)
    """Of the prompt that is being processed now. Each worker and each prompt gets a new one."""
    _before: tuple[int, float] = (0, 0)

    def begin_request(self) -> None:
        self.requests += 1
        self._before = (self.processed, self.milliseconds)

    def add(self, report: Mapping[str, Any]) -> None:
        """Take one of llama-server's `prompt_progress` reports."""
        self.total = self.total or report["total"]
        self.progress.add(report, time.monotonic())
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
