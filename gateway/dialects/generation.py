"""The interface between the turn and a dialect."""

from collections.abc import Iterable
from typing import NamedTuple, Protocol

from backends.errors import BackendError, WorkerLost, worker_fault
from gateway.chat.events import Event, Usage
from gateway.chat.request import ChatRequest, Json
from gateway.presets.model import Profile


class Step(NamedTuple):
    """One request to a worker."""

    path: str
    body: Json
    written: str = ""
    """The part of the reply that the body's grammar has already allowed, and is to go on from."""


class Generation(Protocol):
    """One choice. It says what to ask of the worker and reads the answers, without I/O."""

    usage: Usage
    tools: frozenset[str]
    """The names of the tools that the reply may call in place of an answer."""

    @property
    def interrupted(self) -> bool:
        """The rest of the running step is not wanted, so the turn hangs up on the worker."""

    def next_step(self) -> Step | None: ...

    def read(self, payload: bytes) -> list[Event]: ...

    def hurry(self) -> list[Event]:
        """Send what there is of a held call, since the client has had nothing for a long time."""

    def end_step(self) -> list[Event]:
        """The last events of a step. Those of the last step end with Finish.

        Raises EndedEarly if the reply is unfinished. `continue_with` or `accept_end` must follow.
        """

    def continue_with(self, bias: float) -> list[Event]:
        """Arrange another step, with this bias against the end tokens."""

    def accept_end(self) -> list[Event]:
        """The events that `end_step` would have given."""

    def can_resume(self, validated: bool) -> bool:
        """Whether a new step could carry on where a lost worker stopped.

        Only our own grammars can start in the middle of an answer. A grammar that the worker made
        is dropped instead, if the answer's start has been sent and its end will be `validated`.
        """

    def resume(self) -> list[Event]:
        """Arrange that step, or return the last events if the reply has no room for one."""


def with_bias(body: Json, tokens: Iterable[int], bias: float | bool) -> Json:
    """Add to the client's own `logit_bias`, a list or an object. False bans a token."""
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


def against_ending(body: Json, ends: Iterable[int], bias: float | None) -> Json:
    return body if bias is None else with_bias(body, sorted(ends), bias)


def may_lose_grammar(request: ChatRequest, validated: bool) -> bool:
    """An unstreamed answer is better made again, and nothing checks a client's own grammar."""
    return request.stream and validated and not request.fields.get("grammar")


def stops_loops(request: ChatRequest, profile: Profile) -> bool:
    """A client that ignores the end token wants its tokens, whatever they are."""
    return profile.stop_loops and not request.fields.get("ignore_eos")


def broken_stream() -> WorkerLost:
    return WorkerLost("its answer broke off")


def refusal_in(error: Json) -> BackendError:
    """For an error that a worker sends in the middle of a stream."""
    return worker_fault(error.get("code", 500), error)
