"""Every way of trying again, decided by the type of the fault and without I/O."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple, assert_never

from backends.errors import CacheFull, FilesChanged, WorkerLost, WorkerRefused, WorkerUnreached
from gateway.chat.errors import (
    ALREADY_SENT,
    ANOTHER_MODEL,
    EndedEarly,
    GatewayError,
    NoRoomYet,
    SchemaViolation,
    Unavailable,
    worker_error,
)
from gateway.chat.events import Usage
from gateway.observe.trace import Trace
from gateway.presets.model import Preset
from gateway.routing.ticket import Claim, Ticket

logger = logging.getLogger(__name__)
END_BIASES = (-15.0, -30.0)
FULL_CACHE_TRIES = 3
"""A request that runs alone has the whole cache, unless an attached server has other clients."""
REPLY_FAULTS = (EndedEarly, SchemaViolation)
WORKER_FAULTS = (WorkerLost, WorkerRefused, Unavailable, NoRoomYet)
Fault = EndedEarly | SchemaViolation | WorkerLost | WorkerRefused | Unavailable | NoRoomYet


@dataclass(frozen=True)
class Continue:
    """Go on from what was said, with this bias against the end tokens."""

    bias: float


@dataclass(frozen=True)
class AcceptEnd:
    """Let the reply end where it did."""


@dataclass(frozen=True)
class AskAgain:
    """Make the running choice again, from its start."""


@dataclass(frozen=True)
class StartOver:
    """Begin the whole request again, on whatever worker the next lease gives."""


@dataclass(frozen=True)
class Resume:
    """Go on from what was said, on whatever worker the next lease gives."""


Retry = Continue | AcceptEnd | AskAgain | StartOver | Resume


class Progress(NamedTuple):
    """How far an answer had got when a fault came."""

    choice: int = 0
    is_streamed: bool = False
    has_sent: bool = False
    """The client has seen part of the answer, which cannot be taken back."""
    can_resume: bool = False


@dataclass
class RecoveryBudget:
    """The tries that one choice has left."""

    choice: int = 0
    biases: list[float] = field(default_factory=lambda: list(END_BIASES))
    may_ask_again: bool = True


class Retries:
    """Owns one request's tries: the presets that are left, its ticket, and what has been spent."""

    def __init__(
        self,
        presets: list[Preset],
        ticket: Ticket,
        trace: Trace,
        restored: Callable[[Preset], Preset | None] = lambda _: None,
    ) -> None:
        """`restored` gives the earlier preset that has replaced one whose worker did not load."""
        self._restored = restored
        self._presets = list(presets)
        self._progress = Progress()
        self.ticket = ticket
        self._trace = trace
        self._budget = RecoveryBudget()
        # Only once, so that a request that crashes workers cannot take down every replica.
        self._may_change_worker = True
        self._full_cache_tries = FULL_CACHE_TRIES
        self.may_charge = False
        """The worker that was last leased may bill each request, so none is sent to it twice."""
        self.has_all_context = False
        """The worker that was last leased has all the context that its model was trained for."""

    @property
    def preset(self) -> Preset:
        return self._presets[0]

    def has_fallback(self, progress: Progress) -> bool:
        return len(self._presets) > 1 and not progress.has_sent

    def after(self, fault: Fault, progress: Progress) -> Retry:
        """What to do next. Raises the client's error if there is nothing left to try."""
        self._progress = progress
        if self._budget.choice != progress.choice:
            self._budget = RecoveryBudget(progress.choice)
        match fault:
            case EndedEarly():
                return self._continue_reply()
            case SchemaViolation():
                return self._ask_again(fault)
            case WorkerLost():
                return self._change_worker(fault)
            case Unavailable():
                if not self._progress.has_sent and (earlier := self._restored(self.preset)):
                    self._presets[0], self.ticket.claim = earlier, Claim()
                    return self._start_over("retry", fault)
                return self._fall_back(fault)
            case NoRoomYet():
                return Resume()
            case CacheFull():
                return self._retry_alone(fault)
            case WorkerRefused():
                advice = ANOTHER_MODEL if self.has_all_context else self.preset.context_advice
                error = worker_error(fault.status, fault.error, fault.retry_after, advice)
                if isinstance(error, Unavailable):
                    return self._fall_back(error)
                raise error from fault
            case _:
                assert_never(fault)

    def _continue_reply(self) -> Retry:
        if self.preset.profile.recover == "off" or not self._budget.biases:
            return AcceptEnd()
        return Continue(self._budget.biases.pop(0))

    def _ask_again(self, fault: SchemaViolation) -> Retry:
        self._trace.schema_failures += 1
        if self._progress.is_streamed or self.may_charge or not self._budget.may_ask_again:
            raise fault
        self._budget = RecoveryBudget(self._progress.choice, may_ask_again=False)
        return AskAgain()

    def _change_worker(self, fault: WorkerLost) -> Retry:
        message = f"The worker of {self.preset.worker.id!r} was lost: {fault}"
        error = GatewayError(502, message, code="worker_lost")
        if not fault.may_be_repeated:
            error.headers[ALREADY_SENT] = "true"
            raise error
        if self.may_charge and not isinstance(fault, WorkerUnreached):
            error.headers[ALREADY_SENT] = "true"
            return self._fall_back(error)
        # A changed file is another model, which must not finish this one's sentence.
        can_resume = self._progress.can_resume and not isinstance(fault, FilesChanged)
        if not self._may_change_worker or (self._progress.has_sent and not can_resume):
            return self._fall_back(error)
        self._may_change_worker = False
        if can_resume and self._progress.has_sent:
            return self._resume("continued", error)
        return self._start_over("retry", error)

    def _retry_alone(self, fault: CacheFull) -> Retry:
        error = worker_error(fault.status, fault.error)
        if not self._full_cache_tries:
            raise error
        self._full_cache_tries -= 1
        self.ticket.alone = True
        if self._progress.can_resume:
            return self._resume("cache_full", error)
        if self._progress.has_sent:
            raise error
        return self._start_over("cache_full", error)

    def _resume(self, kind: str, error: GatewayError) -> Retry:
        logger.warning("request %s is continued after this: %s", self._trace.id, error.message)
        self._trace.recoveries.append(kind)
        return Resume()

    def _fall_back(self, error: GatewayError) -> Retry:
        if not self.has_fallback(self._progress):
            raise error
        del self._presets[0]
        self.may_charge, self.ticket.claim = False, Claim()
        self._trace.resolution = self._trace.resolution.fallen_back_to(self.preset.name, error)
        return self._start_over("fallback", error)

    def _start_over(self, kind: str, error: GatewayError) -> Retry:
        trace = self._trace
        logger.warning("request %s goes to %s after %s", trace.id, self.preset.name, error.code)
        trace.recoveries.append(kind)
        self.ticket.claim.usage = Usage()
        self._budget = RecoveryBudget()
        return StartOver()
