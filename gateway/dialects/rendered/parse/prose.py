"""Writes reasoning or answer text, without the line breaks that only set off markup."""

from gateway.chat.events import Event, Reasoning, Text
from gateway.dialects.rendered.parse.fences import Fences

AROUND_WORDS = " \t\r\n*"
"""Emphasis hides no colon, as in `**Next:**`."""


class Prose:
    """Owns one kind of text, and holds line breaks back until more text follows them."""

    def __init__(self, kind: type[Reasoning] | type[Text], events: list[Event]) -> None:
        self._kind = kind
        self._events = events
        self._held_breaks = 0
        self._begun = False
        self.fences = Fences()
        self.last_character = ""
        self.spoken = False
        """More than white space has been written."""

    def write(self, text: str) -> None:
        if not self._begun:
            text = text.lstrip("\n")
        body = text.rstrip("\n")
        if body:
            self._emit("\n" * self._held_breaks + body)
            self._held_breaks = 0
            self._begun = True
            self.last_character = body.rstrip(AROUND_WORDS)[-1:] or self.last_character
            self.spoken = self.spoken or not body.isspace()
        self._held_breaks += len(text) - len(body)

    def skip(self, text: str) -> None:
        """Go on from a text that the prompt holds, without sending it."""
        if text.strip():
            self._begun = True
        self.spoken = self._begun

    def separate(self) -> None:
        """Markup came between this text and any that follows."""
        if self._begun:
            self._held_breaks = max(self._held_breaks, 1)

    def flush(self) -> None:
        if self._held_breaks:
            self._emit("\n" * self._held_breaks)
            self._held_breaks = 0

    def _emit(self, text: str) -> None:
        self._events.append(self._kind(text))
