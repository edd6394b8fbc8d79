"""What an admin is shown of a request."""

import time
from datetime import datetime
from typing import NamedTuple, TypedDict

from gateway.observe.log import Summary, summary
from gateway.observe.trace import Phase, Trace

MAX_REQUESTS = 200
"""How many records stay in memory, and are listed if no number is given."""
MAX_LISTED = 10_000
MAX_TURNED_AWAY = 50
"""Refused requests have their own limit, so that a stranger cannot push out the rest."""
INTERRUPTED = "interrupted"
"""The outcome of a request whose gateway died under it."""


class Figures(Summary):
    key: str
    path: str
    asked_model: str
    message: str | None
    tokens_per_second: float | None
    fallback_cause: str | None
    fallback_error: str | None
    placement_warning: str | None
    was_repeating: bool
    phase: Phase
    """The last phase that the request reached."""
    prompt_tokens: int
    processed_tokens: int


class Running(TypedDict):
    id: str
    route: str
    model: str
    key: str
    phase: Phase
    seconds: float
    prompt_tokens: int
    processed_tokens: int
    seconds_left: float | None
    """An estimate for the rest of the prompt."""
    output_tokens: int


class Query(NamedTuple):
    """Which ended requests to list."""

    last: int = MAX_REQUESTS
    since: float = 0
    """Seconds since the epoch."""
    slower_than: float = 0
    id: str = ""
    """The beginning of an id."""

    def fits(self, figures: Figures) -> bool:
        return (
            figures["id"].startswith(self.id)
            and figures["seconds"] >= self.slower_than
            and ended_at(figures) >= self.since
        )


def ended_at(figures: Figures) -> float:
    return datetime.fromisoformat(figures["time"]).timestamp()


def figures_of(trace: Trace, key_name: str) -> Figures:
    timings = trace.output.finishes[-1].timings if trace.output.finishes else {}
    at_the_end = running_of(trace)
    return {
        **summary(trace),
        "key": key_name,
        "path": trace.received.path,
        "asked_model": trace.received.model,
        "message": trace.error_message,
        "tokens_per_second": timings.get("predicted_per_second"),
        "fallback_cause": trace.resolution.fallback_cause,
        "fallback_error": trace.resolution.fallback_error,
        "placement_warning": trace.placement_warning,
        "was_repeating": any(finish.was_repeating for finish in trace.output.finishes),
        "phase": at_the_end["phase"],
        "prompt_tokens": at_the_end["prompt_tokens"],
        "processed_tokens": at_the_end["processed_tokens"],
    }


def interrupted_figures_of(trace: Trace) -> Figures:
    """A running request's record, should the gateway die now. It has no status."""
    return {**figures_of(trace, trace.received.key_name), "status": 0, "outcome": INTERRUPTED}


def running_of(trace: Trace) -> Running:
    usage, phase, now = trace.output.usage, trace.phase(), time.monotonic()
    progress = trace.output.prompt.progress
    is_reading = phase == "prompt" and progress.size > 0
    counted = 0 if is_reading else usage.prompt
    return {
        "id": trace.id,
        "route": trace.received.route,
        "model": trace.resolution.model or trace.received.model,
        "key": trace.received.key_name,
        "phase": phase,
        "seconds": round(now - trace.began, 1),
        "prompt_tokens": counted or progress.size,
        "processed_tokens": counted or progress.processed,
        "seconds_left": progress.seconds_left(now) if is_reading else None,
        "output_tokens": usage.output,
    }


def bare_id(given: str) -> str:
    """A request's id, from that of its answer in any API, such as `chatcmpl-ID`."""
    return given.rpartition("_")[2].rpartition("-")[2]
