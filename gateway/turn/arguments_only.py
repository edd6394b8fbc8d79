"""Keeps the JSON object of an answer that the model wrote as a call's arguments."""

from gateway.chat.events import Event, Text


class ArgumentsOnly:
    """Drops the space before the object, and the end of the call after it."""

    def __init__(self) -> None:
        self._depth = 0
        self._has_ended = self._in_string = self._is_escaped = False

    def filter(self, batch: list[Event]) -> list[Event]:
        events = (self._inside(event) if isinstance(event, Text) else event for event in batch)
        return [event for event in events if event != Text("")]

    def _inside(self, event: Text) -> Text:
        return Text("".join(filter(self._is_inside, event.text)))

    def _is_inside(self, character: str) -> bool:
        if self._has_ended:
            return False
        if self._in_string:
            self._in_string = self._is_escaped or character != '"'
            self._is_escaped = character == "\\" and not self._is_escaped
            return True
        self._in_string = character == '"'
        self._depth += (character == "{") - (character == "}")
        self._has_ended = character == "}" and not self._depth
        return bool(self._depth) or self._has_ended
