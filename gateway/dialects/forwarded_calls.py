"""The calls of a forwarded reply, which arrive in deltas and are sent whole if time allows."""

from dataclasses import dataclass, field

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
        self._last: tuple[str, str] | None = None
        """The name and arguments of the last call that ended."""
        self._repeats = 0
        """How many copies of it are held back."""
        self.hurried = False
        self._last_read: tuple[str, str] | None = None
        self.equal_in_a_row = 0
        """Of the whole calls that were read last, sent or not."""

    @property
    def looping(self) -> bool:
        return self.equal_in_a_row >= CALLS_IN_A_LOOP

    def __bool__(self) -> bool:
        return bool(self._held or self._ended)

    def read(self, index: int, function: Json) -> list[Event]:
        if self._held and index not in self._held and self._stop_loops and not self.looping:
            self._count_as_whole(next(reversed(self._held.values())))
        if self.looping:
            return []
        call = self._held.setdefault(index, _Call())
        call.name += function.get("name") or ""
        call.deltas.append(function.get("arguments") or "")
        return self.hurry() if self.hurried else []

    def _count_as_whole(self, call: _Call) -> None:
        whole = (call.name, call.arguments)
        self.equal_in_a_row = self.equal_in_a_row + 1 if whole == self._last_read else 1
        self._last_read = whole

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
            if self._may_be_a_repeat(call):
                return events
            events += [*self._release_repeats(), CallStart(call.name)]
        start, end = call.sent or 0, len(call.deltas)
        while end > start and call.deltas[end - 1].rstrip()[-1:] in ("}", ""):
            end -= 1
        call.sent = end
        text = "".join(call.deltas[start:end])
        return [*events, CallArguments(text)] if text else events

    def finish(self, was_cut: bool) -> list[Event]:
        return [*self._end(list(self._held.values()), was_cut), *self._release_repeats()]

    def forget(self) -> int:
        """Returns how many deltas that was."""
        held, self._held = self._held, {}
        self.equal_in_a_row = 0
        return sum(len(call.deltas) for call in held.values())

    def _end(self, calls: list[_Call], was_cut: bool) -> list[Event]:
        events: list[Event] = []
        for call in calls:
            if self._stop_loops and (call.name, call.arguments) == self._last:
                self._repeats += 1
            elif was_cut and not _is_json(call.arguments):
                events.append(Repair("cut_call"))
            else:
                events += [*self._release_repeats(), *self._send(call)]
        return events

    def _send(self, call: _Call) -> list[Event]:
        self._last = (call.name, call.arguments)
        if self._ended and not self._parallel:
            return [Repair("extra_call")]
        self._ended += 1
        start = [CallStart(call.name)] if call.sent is None else []
        rest = "".join(call.deltas[call.sent or 0 :])
        return [*start, CallArguments(rest if call.arguments else "{}"), CallEnd()]

    def _release_repeats(self) -> list[Event]:
        """Fewer equal calls than make a loop may be meant."""
        repeats, self._repeats = self._repeats, 0
        if repeats + 1 >= CALLS_IN_A_LOOP:
            return [Repair("call_loop")]
        name, arguments = self._last or ("", "")
        return [event for _ in range(repeats) for event in self._send(_Call(name, [arguments]))]

    def _may_be_a_repeat(self, call: _Call) -> bool:
        if not self._stop_loops or not self._last or self._last[0] != call.name:
            return False
        call.deltas = ["".join(call.deltas[:-1]), *call.deltas[-1:]]
        return self._last[1].startswith(call.arguments)

    @property
    def any_sent(self) -> bool:
        return self._ended > 0


def _is_json(text: str) -> bool:
    try:
        msgspec.json.decode(text)
    except msgspec.DecodeError:
        return False
    return True
