"""The calls of a forwarded reply, which arrive in deltas and are sent whole if time allows."""

from dataclasses import dataclass, field

import msgspec

from gateway.chat.events import CallArguments, CallEnd, CallStart, Event, Repair
from gateway.chat.request import Json
from gateway.dialects.loops import EqualCalls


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

    def __init__(self, parallel: bool) -> None:
        self._parallel = parallel
        self._held: dict[int, _Call] = {}
        self._ended = 0
        self.hurried = False
        self.equal = EqualCalls()
        """A call is counted once the next has begun, since only that shows it to be whole."""

    def __bool__(self) -> bool:
        return bool(self._held or self._ended)

    def read(self, index: int, function: Json) -> list[Event]:
        if self._held and index not in self._held:
            last = next(reversed(self._held.values()))
            self.equal.count(last.name, last.arguments)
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
        self.equal = EqualCalls()
        return sum(len(call.deltas) for call in held.values())

    def _end(self, calls: list[_Call], was_cut: bool) -> list[Event]:
        events: list[Event] = []
        for call in calls:
            if was_cut and not _is_json(call.arguments):
                events.append(Repair("cut_call"))
            else:
                events += self._send(call)
        return events

    def _send(self, call: _Call) -> list[Event]:
        if self._ended and not self._parallel:
            return [Repair("extra_call")]
        self._ended += 1
        start = [CallStart(call.name)] if call.sent is None else []
        rest = "".join(call.deltas[call.sent or 0 :])
        return [*start, CallArguments(rest if call.arguments else "{}"), CallEnd()]

    @property
    def any_sent(self) -> bool:
        return self._ended > 0


def _is_json(text: str) -> bool:
    try:
        msgspec.json.decode(text)
    except msgspec.DecodeError:
        return False
    return True
