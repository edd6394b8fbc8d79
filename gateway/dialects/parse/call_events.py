"""Turns the calls that were read into events, or drops them and says so."""

from collections.abc import Collection, Mapping
from typing import Any

from gateway.chat.events import CallArguments, CallEnd, CallStart, Event, Repair
from gateway.chat.surrogates import without_lone_surrogates
from gateway.dialects.parse.typed import with_schema_types


class CallEvents:
    def __init__(
        self,
        events: list[Event],
        tools: Mapping[str, Any],
        allowed: Collection[str],
        parallel: bool,
        live: bool,
    ) -> None:
        self._events = events
        self._tools = tools
        self._allowed = allowed
        self._parallel = parallel
        self._live = live
        self._pieces: list[str] = []
        self._streaming = False
        self.sent = 0
        self.dropped = 0
        self.name: str | None = None
        """Of the call being read."""
        self.drafting = False
        self.drafts: list[tuple[str, str]] = []
        """Calls inside a thought. They count only if they end the turn."""

    def begin(self, name: str) -> None:
        self.name, self._pieces = name, []
        self._streaming = self._live and not self.drafting and not self._objection(name)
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
        elif self.drafting:
            self.drafts.append((self.name, "".join(self._pieces)))
        else:
            self.send(self.name, "".join(self._pieces))
        self.name = None

    def send(self, name: str, arguments: str) -> None:
        if objection := self._objection(name):
            self._events.append(Repair(objection))
            self.dropped += 1
            return
        arguments = without_lone_surrogates(arguments)
        typed = with_schema_types(arguments, self._tools[name])
        if typed is not arguments:
            self._events.append(Repair("argument_type"))
        self._events += [CallStart(name), CallArguments(typed), CallEnd()]
        self.sent += 1

    def _objection(self, name: str) -> str | None:
        if name not in self._allowed:
            return "call_not_allowed" if name in self._tools else "unknown_tool"
        return "extra_call" if self.sent and not self._parallel else None

    def _flush(self) -> None:
        self._events.append(CallArguments("".join(self._pieces)))
        self._pieces = []
