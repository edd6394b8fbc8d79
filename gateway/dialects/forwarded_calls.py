"""The calls of a forwarded reply, which arrive in deltas and are sent whole if time allows."""

from dataclasses import dataclass, field
from itertools import groupby

import msgspec

from gateway.chat.events import CallArguments, CallEnd, CallStart, Event, Repair
from gateway.chat.request import Json
from gateway.dialects.parse.call_events import CALLS_IN_A_LOOP


@dataclass
class _Call:
    name: str = ""
    deltas: list[str] = field(default_factory=list)
    sent: int | None = None
    """How many deltas are out, once the call has been begun."""

    @property
    def arguments(self) -> str:
        return "".join(self.deltas)


class ForwardedCalls:
    """Owns the calls that have not ended for the client."""

    def __init__(self, parallel: bool, stop_loops: bool) -> None:
        self._parallel, self._stop_loops = parallel, stop_loops
        self._held: dict[int, _Call] = {}
        self._ended = 0
        self.hurried = False
        self.looping = False

    def __bool__(self) -> bool:
        return bool(self._held or self._ended)

    def read(self, index: int, function: Json) -> list[Event]:
        if index not in self._held and self._stop_loops:
            last = [(call.name, call.arguments) for call in self._held.values()][-CALLS_IN_A_LOOP:]
            self.looping = self.looping or (len(last) == CALLS_IN_A_LOOP and len(set(last)) == 1)
        if self.looping:
            return []
        call = self._held.setdefault(index, _Call())
        call.name += function.get("name") or ""
        call.deltas.append(function.get("arguments") or "")
        return self.hurry() if self.hurried else []

    def hurry(self) -> list[Event]:
        """Send all but what could be the last call's closing brace."""
        if not self._held:
            return []
        self.hurried = True
        *whole, (index, call) = self._held.items()
        self._held = {index: call}
        events = self._end([call for _, call in whole], was_cut=False)
        if (self._ended and not self._parallel) or not any(call.deltas):
            return events
        if call.sent is None:
            events.append(CallStart(call.name))
        start, end = call.sent or 0, len(call.deltas)
        while end > start and call.deltas[end - 1].rstrip()[-1:] in ("}", ""):
            end -= 1
        call.sent = end
        text = "".join(call.deltas[start:end])
        return [*events, CallArguments(text)] if text else events

    def finish(self, was_cut: bool) -> list[Event]:
        return self._end(list(self._held.values()), was_cut)

    def forget(self) -> int:
        """Returns how many deltas that was."""
        held, self._held = self._held, {}
        return sum(len(call.deltas) for call in held.values())

    def _end(self, calls: list[_Call], was_cut: bool) -> list[Event]:
        events: list[Event] = []
        for (_, arguments), equal in groupby(calls, lambda call: (call.name, call.arguments)):
            run = list(equal)
            if self._stop_loops and len(run) >= CALLS_IN_A_LOOP:
                events.append(Repair("call_loop"))
                del run[1:]
            for call in run:
                if was_cut and not _is_json(arguments):
                    events.append(Repair("cut_call"))
                elif self._ended and not self._parallel:
                    events.append(Repair("extra_call"))
                else:
                    events += [CallStart(call.name)] if call.sent is None else []
                    rest = "".join(call.deltas[call.sent or 0 :])
                    events += [CallArguments(rest if arguments else "{}"), CallEnd()]
                    self._ended += 1
        return events

    @property
    def any_sent(self) -> bool:
        return self._ended > 0


def _is_json(text: str) -> bool:
    try:
        msgspec.json.decode(text)
    except msgspec.DecodeError:
        return False
    return True
