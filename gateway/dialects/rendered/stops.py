"""Stop strings. They apply to the answer alone, so that one cannot end a thought or cut a call."""

from gateway.chat.events import CallStart, Event, Text


class Stops:
    """Owns the text that may still grow into a stop string, and the string that was hit."""

    def __init__(self, strings: tuple[str, ...]) -> None:
        self._strings = strings
        self._held = ""
        self.hit: str | None = None

    def filter(self, events: list[Event], last: bool = False) -> list[Event]:
        passed: list[Event] = []
        for event in events:
            if self.hit:
                break
            if isinstance(event, Text):
                passed += self._text(self._held + event.text)
            elif isinstance(event, CallStart):
                passed += [*self._release(), event]
            else:
                passed.append(event)
        if last:
            passed += self._release()
        return passed

    def _text(self, text: str) -> list[Event]:
        # The one that ends first wins, as it would if the text came a character at a time.
        found = [
            (at + len(stop), at, stop) for stop in self._strings if (at := text.find(stop)) >= 0
        ]
        if found:
            _, end, self.hit = min(found)
            self._held = ""
        else:
            end = min(_partial(text, stop) for stop in self._strings)
            self._held = text[end:]
        return [Text(text[:end])] if end else []

    def _release(self) -> list[Event]:
        held, self._held = self._held, ""
        return [Text(held)] if held else []


def _partial(text: str, stop: str) -> int:
    """Where the end of the text could still grow into `stop`, or else its length."""
    at = text.find(stop[0], max(len(text) - len(stop) + 1, 0))
    while at >= 0 and not stop.startswith(text[at:]):
        at = text.find(stop[0], at + 1)
    return len(text) if at < 0 else at
