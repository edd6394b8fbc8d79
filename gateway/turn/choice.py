"""One choice of an answer: its dialect's steps are sent to a worker, and the reply is checked."""

import logging
import shlex
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Protocol
from weakref import WeakSet

import msgspec

from backends.errors import BackendError
from backends.workers.equivalents import equivalent_fields
from backends.workers.prompts.turn import SlotTurn
from backends.workers.worker import Worker
from gateway.chat.events import ClientEvent, Event, Finish, Reply
from gateway.chat.request import Json
from gateway.dialects.generation import Generation, Step
from gateway.dialects.unread import UNREAD_CALL, UnreadCalls
from gateway.observe.capture import Capture
from gateway.sandbox.parent import Sandbox, schema_overrun
from gateway.schemas.remainder import remainder
from gateway.turn.checks import ReplyCheck

logger = logging.getLogger(__name__)
REPORT = b'"prompt_progress":'
_warned_of: WeakSet[Worker] = WeakSet()


class Filter(Protocol):
    def filter(self, batch: list[Event]) -> list[Event]: ...


class Choice:
    """Owns a generation and its filters, so that a stream can go on after a fault."""

    def __init__(
        self, generation: Generation, check: ReplyCheck | None, *filters: Filter | None
    ) -> None:
        self.generation = generation
        self._check = check
        self._filters = [each for each in filters if each]
        self._unread = UnreadCalls(generation.tools) if generation.tools else None
        self._pending: list[Event] = []
        """What the generation said between two calls of `stream`."""
        self._events: list[ClientEvent | Event] = []

    @property
    def reply(self) -> Reply | None:
        """The whole reply, once it has finished."""
        last = self._events[-1] if self._events else None
        return Reply(self._events, last) if isinstance(last, Finish) else None

    @property
    def can_resume(self) -> bool:
        return self.generation.can_resume(validated=self._check is not None)

    def continue_with(self, bias: float) -> None:
        self._pending = self.generation.continue_with(bias)

    def accept_end(self) -> None:
        self._pending = self.generation.accept_end()

    def resume(self) -> None:
        self._pending = self.generation.resume()

    async def stream(
        self,
        worker: Worker,
        slot: SlotTurn | None,
        sandbox: Sandbox,
        capture: Capture | None,
        patience: float,
    ) -> AsyncGenerator[list[Event], None]:
        """Raises EndedEarly, or SchemaViolation once the events before the violation are out.

        A call is held back for at most `patience` seconds.
        """
        async with aclosing(self._unchecked(worker, slot, sandbox, capture, patience)) as batches:
            async for batch in batches:
                for each in self._filters:
                    batch = each.filter(batch)
                if self._unread and self._unread.found_in(batch):
                    batch = [UNREAD_CALL, *batch]
                    _warn_of_unread_call(worker)
                if self._check:
                    batch = await self._check.filter(batch)
                self._events += batch
                yield batch
                if self._check and self._check.error:
                    raise self._check.error

    async def _unchecked(
        self,
        worker: Worker,
        slot: SlotTurn | None,
        sandbox: Sandbox,
        capture: Capture | None,
        patience: float,
    ) -> AsyncGenerator[list[Event], None]:
        generation = self.generation
        last_event: float | None = None
        if self._pending:
            events, self._pending = self._pending, []
            yield events
        while step := generation.next_step():
            if capture:
                capture.begin_step()
            await worker.files.check()
            body = await _body_of(step, sandbox, worker)
            body = equivalent_fields(body, worker.props.context_size)
            wants_reports = bool(body.get("return_progress"))
            if slot:
                await slot.before_request(body)
                body = body | slot.fields | {"return_progress": True}
            async with aclosing(worker.connection.stream(step.path, body)) as reads:
                async for payloads in reads:
                    await worker.files.check()
                    answer = _after_reports(payloads, slot) if slot else payloads
                    if not (payloads := payloads if wants_reports else answer):
                        continue
                    if capture:
                        capture.add_said(payloads)
                    events, fault = _read(generation, payloads)
                    if slot and (usage := generation.usage).output:
                        slot.count((usage.prompt or slot.work.total) + usage.output)
                    if fault:
                        if events:
                            yield events
                        raise fault
                    if events or last_event is None:
                        last_event = time.monotonic()
                    elif time.monotonic() - last_event > patience:
                        events = generation.hurry()
                    yield events
                    if generation.interrupted:
                        break
            await worker.files.check()
            yield generation.end_step()


def _after_reports(payloads: list[bytes], slot: SlotTurn) -> list[bytes]:
    """The worker's reports on the prompt come before all other payloads."""
    while payloads and REPORT in payloads[0]:
        slot.note_report(msgspec.json.decode(payloads[0])["prompt_progress"])
        payloads = payloads[1:]
    return payloads


async def _body_of(step: Step, sandbox: Sandbox, worker: Worker) -> Json:
    """Text that the grammar would not have allowed, such as a client's prefill, frees the rest."""
    if not step.written or not (grammar := step.body.get("grammar")):
        return step.body
    rest = await sandbox.run(
        worker.spec.id, remainder, grammar, step.written, overrun=schema_overrun
    )
    return step.body | {"grammar": rest or ""}


def _read(generation: Generation, payloads: list[bytes]) -> tuple[list[Event], BackendError | None]:
    """The events before a fault count as said, so they must still reach the client."""
    events: list[Event] = []
    try:
        for payload in payloads:
            events += generation.read(payload)
            if generation.interrupted:
                break
    except BackendError as fault:
        return events, fault
    return events, None


def _warn_of_unread_call(worker: Worker) -> None:
    """Warn once for each load, since a model that does this does it on every turn."""
    if worker not in _warned_of:
        _warned_of.add(worker)
        logger.warning(
            "%s wrote what looks like a tool call in a syntax that was not read, so the client got "
            "it as text. Run `llama-gateway probe %s` to see why. Each is counted as unread_call.",
            worker.spec.id,
            shlex.quote(worker.spec.id),
        )
