"""A tool call on its way to the client. It is sent whole, unless the client has waited too long."""

from gateway.chat.events import CallArguments, CallEnd, CallStart, Event


class HeldCall:
    """Owns one call's arguments, and knows how much of them the client has."""

    def __init__(self, name: str = "") -> None:
        self.name = name
        self.pieces: list[str] = []
        self.has_begun = False
        """The client has the call's name, so the call cannot be taken back."""
        self._sent = 0
        self._before_last_braces = 0

    @property
    def arguments(self) -> str:
        return "".join(self.pieces)

    def write(self, piece: str) -> None:
        self.pieces.append(piece)
        if piece.rstrip()[-1:] not in ("}", ""):
            self._before_last_braces = len(self.pieces)

    def release(self) -> list[Event]:
        """All but the closing braces, so that a call that is cut off is never valid JSON."""
        events: list[Event] = [] if self.has_begun else [CallStart(self.name)]
        text = "".join(self.pieces[self._sent : self._before_last_braces])
        self.has_begun, self._sent = True, self._before_last_braces
        return [*events, CallArguments(text)] if text else events

    def end(self) -> list[Event]:
        start = [] if self.has_begun else [CallStart(self.name)]
        rest = "".join(self.pieces[self._sent :]) if any(self.pieces) else "{}"
        return [*start, CallArguments(rest), CallEnd()]
