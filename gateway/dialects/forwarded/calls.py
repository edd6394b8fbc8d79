"""The calls of a forwarded reply, which arrive in deltas and are sent whole if time allows."""

import msgspec

from gateway.chat.events import Event, Repair
from gateway.chat.request import Json
from gateway.dialects.held_call import HeldCall
from gateway.dialects.loops import EqualCalls


class ForwardedCalls:
    """Owns the calls that have not ended for the client."""

    def __init__(self, parallel: bool) -> None:
        self._parallel = parallel
        self._held: dict[int, HeldCall] = {}
        self.any_sent = False
        self.hurried = False
        self.equal = EqualCalls()
        """A call is counted once the next has begun, since only that shows it to be whole."""

    def __bool__(self) -> bool:
        return bool(self._held) or self.any_sent

    def read(self, index: int, function: Json) -> list[Event]:
        if self._held and index not in self._held:
            last = next(reversed(self._held.values()))
            self.equal.count(last.name, last.arguments)
        call = self._held.setdefault(index, HeldCall())
        call.name += function.get("name") or ""
        call.write(function.get("arguments") or "")
        return self.hurry() if self.hurried else []

    def hurry(self) -> list[Event]:
        """Send the earlier calls, and what there is of the last."""
        if not self._held:
            return []
        self.hurried = True
        *whole, (index, last) = self._held.items()
        self._held = {index: last}
        events = [event for _, call in whole for event in self._end(call, was_cut=False)]
        return events + last.release() if self._may_send and any(last.pieces) else events

    def finish(self, was_cut: bool) -> list[Event]:
        return [event for call in self._held.values() for event in self._end(call, was_cut)]

    def forget(self) -> int:
        """Drop the held calls, and return how many deltas they had."""
        held, self._held = self._held, {}
        self.equal = EqualCalls()
        return sum(len(call.pieces) for call in held.values())

    @property
    def _may_send(self) -> bool:
        return self._parallel or not self.any_sent

    def _end(self, call: HeldCall, was_cut: bool) -> list[Event]:
        if was_cut and not _is_json(call.arguments):
            return [Repair("cut_call")]
        if not self._may_send:
            return [Repair("extra_call")]
        self.any_sent = True
        return call.end()


def _is_json(text: str) -> bool:
    try:
        msgspec.json.decode(text)
    except msgspec.DecodeError:
        return False
    return True
