"""Turns the calls that were read into events, or drops them and says so."""

from gateway.chat.events import CallArguments, CallEnd, CallStart, Event, Repair
from gateway.chat.surrogates import without_lone_surrogates
from gateway.dialects.parse.expectations import Expectations
from gateway.dialects.parse.typed import with_schema_types


class CallEvents:
    """Owns the call being read, the drafts, and the count of calls sent."""

    def __init__(self, expected: Expectations, events: list[Event]) -> None:
        self._expected = expected
        self._events = events
        self._pieces: list[str] = []
        self._streaming = False
        self._dropped = 0
        self._drafting = False
        self._drafts: list[tuple[str, str]] = []
        self.sent = 0
        self.name: str | None = None
        """Of the call being read."""

    @property
    def any_read(self) -> bool:
        return bool(self.sent or self._dropped or self._drafts)

    def begin_drafts(self) -> None:
        """Hold calls back from now on. Inside a thought, they count only if they end the turn."""
        self._drafting = True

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
        may_stream = self._expected.stream_arguments and not self._drafting
        self._streaming = may_stream and not self._objection(name)
        if self._streaming:
            self._events.append(CallStart(name))

    def write(self, json_piece: str) -> None:
        self._pieces.append(json_piece)
        # A closing brace waits, so that a call that is cut off is never valid JSON.
        if self._streaming and json_piece != "}":
            self._flush()

    def end(self) -> None:
        assert self.name is not None
        if self._streaming:
            self._flush()
            self._events.append(CallEnd())
            self.sent += 1
        elif self._drafting:
            self._drafts.append((self.name, "".join(self._pieces)))
        else:
            self.send(self.name, "".join(self._pieces))
        self.name = None

    def send(self, name: str, arguments: str) -> None:
        if objection := self._objection(name):
            self._events.append(Repair(objection))
            self._dropped += 1
            return
        arguments = without_lone_surrogates(arguments)
        typed = with_schema_types(arguments, self._expected.tools[name])
        if typed is not arguments:
            self._events.append(Repair("argument_type"))
        self._events += [CallStart(name), CallArguments(typed), CallEnd()]
        self.sent += 1

    def _objection(self, name: str) -> str | None:
        if name not in self._expected.allowed:
            return "call_not_allowed" if name in self._expected.tools else "unknown_tool"
        if self.sent and not self._expected.parallel:
            return "extra_call"
        return None

    def _flush(self) -> None:
        self._events.append(CallArguments("".join(self._pieces)))
        self._pieces = []
