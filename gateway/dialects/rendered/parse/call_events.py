"""Turns the calls that were read into events, or drops them and says so."""

from gateway.chat.events import CallArguments, CallEnd, CallStart, Event, Repair
from gateway.chat.surrogates import without_lone_surrogates
from gateway.dialects.loops import EqualCalls
from gateway.dialects.rendered.parse.expectations import Expectations
from gateway.dialects.rendered.parse.typed import with_schema_types


class CallEvents:
    """Owns the call being read, the drafts, and the count of calls sent."""

    def __init__(self, expected: Expectations, events: list[Event]) -> None:
        self._expected = expected
        self._events = events
        self._pieces: list[str] = []
        self._unsent_from = 0
        self._streaming = False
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
        self.name: str | None = None
        """Of the call being read."""

    @property
    def any_read(self) -> bool:
        return bool(self.sent or self._dropped or self._drafts or (self.name and self._is_whole))

    @property
    def is_open(self) -> bool:
        return self.name is not None and not self._is_whole

    def note_whole(self) -> None:
        """The call being read lacks nothing. What follows it decides whether it ends as one."""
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
        had_name = self.name is not None
        self.name = None
        return had_name

    def begin(self, name: str) -> None:
        self.name = name
        self._pieces = []
        self._unsent_from = 0
        self._streaming = self._is_whole = False
        self._stream_if_due()

    def hurry(self) -> None:
        """From now on, send arguments as they are written."""
        self._hurried = self._overdue = True
        self._stream_if_due()

    def repair(self, kind: str) -> None:
        self._events.append(Repair(kind))

    def write(self, json_piece: str) -> None:
        self._pieces.append(json_piece)
        self._stream_if_due()

    def end(self) -> None:
        assert self.name is not None
        arguments = "".join(self._pieces)
        if self._streaming:
            self.equal.count(self.name, arguments)
            self._events += [CallArguments("".join(self._pieces[self._unsent_from :])), CallEnd()]
            self.sent += 1
        elif self._drafting:
            self._drafts.append((self.name, arguments))
        else:
            self.send(self.name, arguments)
        self.name = None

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
        name = self.name
        if not self._hurried or self._is_held or name is None or self._objection(name):
            return
        if not self._streaming:
            self._events.append(CallStart(name))
            self._streaming = True
        # A closing brace waits, so that a call that is cut off is never valid JSON.
        end = len(self._pieces) - self._pieces[-1:].count("}")
        if text := "".join(self._pieces[self._unsent_from : end]):
            self._events.append(CallArguments(text))
            self._unsent_from = end

    def _objection(self, name: str) -> str | None:
        if name not in self._expected.allowed:
            return "call_not_allowed" if name in self._expected.tools else "unknown_tool"
        if self.sent and not self._expected.parallel:
            return "extra_call"
        return None
