"""`keep_alive`: how long a worker stays loaded after its last request."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager

from gateway.chat.errors import bad_request
from gateway.models import Models
from gateway.observe.left_out import left_out
from gateway.routing.pool import Pool
from gateway.web.responder import Responder

UNITS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
NUMBER = r"(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)"
PART = re.compile(rf"({NUMBER})({'|'.join(UNITS)})")
DURATION = re.compile(rf"[-+]?(?:{NUMBER}|(?:{PART.pattern})+)")
LONGEST_TEXT = 64
FOREVER = 10 * 365 * 86400
# Without a floor, "1ms" would let any key unload a model that others use.
SHORTEST_UNLESS_ADMIN = 60


def seconds_of(value: float | str) -> float:
    """A number of seconds, or a duration as Go writes it. One below zero is for ever."""
    if isinstance(value, str):
        if len(value) > LONGEST_TEXT or not DURATION.fullmatch(value):
            raise bad_request(
                '`keep_alive` must be seconds, or a duration such as "10m" or "1h30m".',
                "keep_alive",
            )
        total = sum(float(number) * UNITS[unit] for number, unit in PART.findall(value))
        value = (
            (-total if value.startswith("-") else total) if value[-1].isalpha() else float(value)
        )
    return value if 0 <= value < FOREVER else math.inf


def allowed_seconds(http: Responder, value: float | str | None) -> float | None:
    seconds = None if value is None or value == "" else seconds_of(value)
    if seconds is None or http.caller.may_load:
        return seconds
    if not seconds:
        left_out(http.trace, "admin-only setting", "keep_alive: 0")
        return None
    return max(seconds, SHORTEST_UNLESS_ADMIN)


def asks_to_unload(value: float | str | None) -> bool:
    return value is not None and value != "" and not seconds_of(value)


@contextmanager
def kept_alive(
    http: Responder, models: Models, pool: Pool, value: float | str | None
) -> Iterator[None]:
    """Applies `keep_alive` after the block, to the model that answered. It may be a fallback."""
    seconds = allowed_seconds(http, value)
    yield
    if seconds is not None and (preset := models.catalog.presets.get(http.trace.resolution.model)):
        pool.keep_alive(preset.worker, seconds)
