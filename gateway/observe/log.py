"""One JSON line for each request. It holds nothing that a client wrote."""

import logging
import time
from collections import Counter
from datetime import UTC, datetime
from typing import TypedDict

import msgspec

from gateway.chat.events import Usage
from gateway.observe.misses.causes import CacheMiss
from gateway.observe.trace import Trace

logger = logging.getLogger("gateway.requests")


class Summary(TypedDict):
    time: str
    id: str
    route: str
    model: str
    status: int
    outcome: str
    error: str | None
    finish: str | None
    seconds: float
    queue_seconds: float | None
    load_seconds: float | None
    prompt_seconds: float | None
    reply_seconds: float | None
    first_token_seconds: float | None
    cache_miss: CacheMiss | None
    tokens: Usage | None
    repairs: dict[str, int]
    recoveries: dict[str, int]
    relayed: bool


def set_up_logging(verbose: bool) -> None:
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(message)s")
    for package in ("gateway", "backends"):
        logging.getLogger(package).setLevel(logging.DEBUG if verbose else logging.INFO)
    logger.addHandler(logging.StreamHandler())
    logger.propagate = False


def summary(trace: Trace) -> Summary:
    usage, first, ended = trace.output.usage, trace.output.first_token, time.monotonic()
    leased = trace.began + (trace.wait.queue or 0)
    return {
        "time": datetime.now(UTC).isoformat(timespec="milliseconds"),
        "id": trace.id,
        "route": trace.received.route,
        "model": trace.resolution.model,
        "status": trace.status,
        "outcome": trace.outcome,
        "error": trace.error_code,
        "finish": trace.output.finishes[-1].reason if trace.output.finishes else None,
        "seconds": round(ended - trace.began, 4),
        "queue_seconds": trace.wait.queue and round(trace.wait.queue, 4),
        "load_seconds": trace.wait.load and round(trace.wait.load, 4),
        "prompt_seconds": first and round(max(first - leased, 0), 4),
        "reply_seconds": first and round(ended - first, 4),
        "cache_miss": trace.cache_miss,
        "first_token_seconds": trace.output.first_token
        and round(trace.output.first_token - trace.began, 4),
        "tokens": usage if usage.prompt else None,
        "repairs": dict(Counter(trace.repairs)),
        "recoveries": dict(Counter(trace.recoveries)),
        "relayed": trace.received.was_relayed,
    }


def log_request(trace: Trace, key_name: str) -> None:
    fields = {name: value for name, value in (summary(trace) | {"key": key_name}).items() if value}
    logger.info("%s", msgspec.json.encode(fields).decode())
