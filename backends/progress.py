"""How far a worker is with one prompt, and how long the rest may take."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

SHOWS_THE_SPEED = 64
"""Fewer tokens say nothing of the speed, since reading the weights takes most of the time."""


@dataclass(slots=True)
class PromptProgress:
    """It spans the parts that are sent ahead to make checkpoints, and the whole prompt."""

    counted: int = 0
    """The prompt's tokens by the gateway's count, which can only guess at those of media."""
    total: int = 0
    """The most tokens that the worker is known to have been given."""
    processed: int = 0
    """How many tokens are done, cached ones included."""
    cached: int = 0
    milliseconds: float = 0
    seconds_per_token: float | None = None
    """The speed of the latest batch, or until then of the worker's earlier prompts."""
    _reported_at: float | None = None
    _request_milliseconds: float = 0

    @property
    def size(self) -> int:
        return self.total or self.counted

    def add(self, report: Mapping[str, Any], now: float) -> None:
        """Take one of llama-server's `prompt_progress` reports."""
        cached, processed = report["cache"], report["processed"]
        if processed == cached:  # A request has begun, and the worker's clock with it.
            self._request_milliseconds = 0
        tokens = processed - max(self.processed, cached)
        milliseconds = max(report["time_ms"] - self._request_milliseconds, 0)
        if tokens >= SHOWS_THE_SPEED and milliseconds:
            self.seconds_per_token = milliseconds / 1000 / tokens
        self.cached = cached if self._reported_at is None else min(self.cached, cached)
        self.total, self.processed = max(self.total, report["total"]), processed
        self.milliseconds += milliseconds
        self._reported_at, self._request_milliseconds = now, report["time_ms"]

    def seconds_left(self, now: float) -> float | None:
        """None if the worker has not begun, its speed is unknown, or the estimate has run out."""
        if self._reported_at is None or self.seconds_per_token is None:
            return None
        left = (self.total - self.processed) * self.seconds_per_token - (now - self._reported_at)
        return round(left, 1) if left > 0 else None
