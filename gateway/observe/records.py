"""What an admin is shown of a request."""

import time
from typing import TypedDict

from gateway.observe.log import Summary, summary
from gateway.observe.trace import Phase, Trace


class Figures(Summary):
    key: str
    path: str
    asked_model: str
    message: str | None
    tokens_per_second: float | None
    fallback_cause: str | None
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
    output_tokens: int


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
        "placement_warning": trace.placement_warning,
        "was_repeating": any(finish.was_repeating for finish in trace.output.finishes),
        "phase": at_the_end["phase"],
        "prompt_tokens": at_the_end["prompt_tokens"],
        "processed_tokens": at_the_end["processed_tokens"],
    }


def running_of(trace: Trace) -> Running:
    usage, phase = trace.output.usage, trace.phase()
    return {
        "id": trace.id,
        "route": trace.received.route,
        "model": trace.resolution.model or trace.received.model,
        "key": trace.received.key_name,
        "phase": "reply" if phase == "prompt" and trace.output.first_token else phase,
        "seconds": round(time.monotonic() - trace.began, 1),
        "prompt_tokens": usage.prompt or trace.output.prompt.total,
        "processed_tokens": usage.prompt or trace.output.prompt.position,
        "output_tokens": usage.output,
    }


def bare_id(given: str) -> str:
    """A request's id, from that of its answer in any API, such as `chatcmpl-ID`."""
    return given.rpartition("_")[2].rpartition("-")[2]
