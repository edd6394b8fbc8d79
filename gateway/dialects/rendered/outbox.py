"""The last filter of a rendered reply: stop strings, and text that may yet be thrown away."""

from dataclasses import dataclass, field

from gateway.chat.events import Event
from gateway.dialects.rendered.reading import Position
from gateway.dialects.rendered.stops import Stops


@dataclass
class Trial:
    """Text that the model was made to write. It is sent only if it leads to no call."""

    start: Position
    fallback: str = ""
    """The answer to give if it does lead to one."""
    events: list[Event] = field(default_factory=list)


class Outbox:
    """Owns the events that the parser has made and the client cannot have yet."""

    def __init__(self, stop_strings: tuple[str, ...] | None) -> None:
        self._stops = Stops(stop_strings) if stop_strings else None
        self.trial: Trial | None = None

    @property
    def stop_string(self) -> str | None:
        """The one that has ended the reply."""
        return self._stops.hit if self._stops else None

    def send(self, events: list[Event], last: bool = False) -> list[Event]:
        if self.trial:
            self.trial.events += events
            return []
        return self._stops.filter(events, last) if self._stops else events

    def end_trial(self) -> list[Event]:
        """The events that were held back, which have yet to pass through `send`."""
        trial, self.trial = self.trial, None
        return trial.events if trial else []
