"""Turns the calls that were read into events, or drops them and says so."""

from gateway.chat.events import CallArguments, CallEnd, CallStart, Event, Repair
from gateway.chat.surrogates import without_lone_surrogates
from gateway.dialects.held_call import HeldCall
from gateway.dialects.loops import EqualCalls
from gateway.dialects.rendered.parse.expectations import Expectations
from gateway.dialects.rendered.parse.typed import with_schema_types


class CallEvents:
    """Owns the call being read, the drafts, and the count of calls sent."""

    def __init__(self, expected: Expectations, events: list[Event]) -> None:
        self._expected = expected
        self._events = events
        self._call: HeldCall | None = None
        self._is_whole = False
        self._dropped = 0
        self._drafting = False
        self._may_stream_drafts = False
        self._overdue = False
        self._drafts: list[tuple[str, str]] = []
        self._hurried = expected.stream_arguments
        self.equal = EqualCalls()
        self.sent = 0
        self.left_open = False
        """The text ended inside a call."""

    @property
    def name(self) -> str | None:
        """The name of the call being read."""
        return self._call.name if self._call else None

    @property
    def any_read(self) -> bool:
        return bool(self.sent or self._dropped or self._drafts or (self.name and self._is_whole))

    @property
    def is_open(self) -> bool:
        return self.name is not None and not self._is_whole

    def note_whole(self) -> None:
        """The call being read is complete, though what follows may show it to be an example."""
        self._is_whole = True

    def begin_drafts(self, *, may_stream: bool = False) -> None:
        """Hold calls back from now on, since what follows decides whether they count.

        With `may_stream`, one that has kept the client waiting is sent up to its closing brace.
        """
        self._drafting = True
        self._may_stream_drafts = may_stream

    def take_drafts(self) -> list[tuple[str, str]]:
        """Stop holding calls back, and return the name and arguments of each whole one."""
        drafts = self._drafts
        self._drafts = []
        self._drafting = False
        self.abandon()
        return drafts

    def abandon(self) -> bool:
        """Forget the call being read, and say whether it had got as far as its name."""
        call, self._call = self._call, None
        return call is not None

    def begin(self, name: str) -> None:
        self._call, self._is_whole = HeldCall(name), False
        self._stream_if_due()

    def hurry(self) -> None:
        """From now on, send arguments as they are written."""
        self._hurried = self._overdue = True
        self._stream_if_due()

    def repair(self, kind: str) -> None:
        self._events.append(Repair(kind))

    def write(self, json_piece: str) -> None:
        if self._call:
            self._call.write(json_piece)
            self._stream_if_due()

    def end(self) -> None:
        call, self._call = self._call, None
        assert call
        if call.has_begun:
            self.equal.count(call.name, call.arguments)
            self._events += call.end()
            self.sent += 1
        elif self._drafting:
            self._drafts.append((call.name, call.arguments))
        else:
            self.send(call.name, call.arguments)

    def send(self, name: str, arguments: str) -> None:
        self.equal.count(name, arguments)
        if objection := self._objection(name):
            self.repair(objection)
            self._dropped += 1
            return
        arguments = without_lone_surrogates(arguments)
        typed = with_schema_types(arguments, self._expected.tools[name])
        if typed is not arguments:
            self.repair("argument_type")
        self._events += [CallStart(name), CallArguments(typed), CallEnd()]
        self.sent += 1

    @property
    def _is_held(self) -> bool:
        return self._drafting and not (self._may_stream_drafts and self._overdue)

    def _stream_if_due(self) -> None:
        call = self._call
        if call and self._hurried and not self._is_held and not self._objection(call.name):
            self._events += call.release()

    def _objection(self, name: str) -> str | None:
        if name not in self._expected.allowed:
            return "call_not_allowed" if name in self._expected.tools else "unknown_tool"
        if self.sent and not self._expected.parallel:
            return "extra_call"
        return None
