"""The interface between the turn and a dialect."""

from collections.abc import Iterable
from typing import NamedTuple, Protocol

from gateway.chat.errors import GatewayError
from gateway.chat.events import Event, Usage
from gateway.chat.request import Json


class Step(NamedTuple):
    """One request to a worker."""

    path: str
    body: Json


class Generation(Protocol):
    """One choice in the making. It says what to ask of the worker and reads the answers, without I/O."""

    usage: Usage
    interrupted: bool
    """It wants no more of the running step."""

    def next_step(self) -> Step | None: ...

    def read(self, payloads: list[bytes]) -> list[Event]: ...

    def end_step(self) -> list[Event]:
        """The last events of a step. Those of the last step end with Finish."""


def with_bias(body: Json, tokens: Iterable[int], bias: float | bool) -> Json:
    """Add to the client's own `logit_bias`, which may be a list or an object. False bans a token."""
    if not (tokens := list(tokens)):
        return body
    own = body.get("logit_bias") or []
    if isinstance(own, dict):
        return body | {"logit_bias": own | {str(token): bias for token in tokens}}
    return body | {
        "logit_bias": [
            *(own if isinstance(own, list) else ()),
            *([token, bias] for token in tokens),
        ]
    }


def summed_timings(first: Json, later: Json) -> Json:
    """The prompt's figures are those of the first step. The output's cover all steps."""
    if not first or not later:
        return first or later
    count, elapsed = (first[key] + later[key] for key in ("predicted_n", "predicted_ms"))
    rates = {
        "predicted_per_token_ms": elapsed / max(count, 1),
        "predicted_per_second": 1000 * count / (elapsed or 1),
    }
    return first | {"predicted_n": count, "predicted_ms": elapsed} | rates


def broken_stream() -> GatewayError:
    return GatewayError(502, "The worker's answer broke off before its end.", code="worker_lost")
