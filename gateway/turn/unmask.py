"""Gives the client back the markers that the model copied in their masked form."""

import json

from gateway.chat.events import CallArguments, Event, Logprobs, Reasoning, Repair, Text
from gateway.prepare.markers import Mask


class Unmasker:
    """Calls must come whole."""

    def __init__(self, mask: Mask) -> None:
        self._mask = mask
        self._held: Reasoning | Text = Text("")

    def filter(self, batch: list[Event]) -> list[Event]:
        events: list[Event] = []
        for event in batch:
            if type(event) is not type(self._held) and not isinstance(event, Logprobs | Repair):
                events += self._release(len(self._held.text))
            if isinstance(event, Reasoning | Text):
                self._held = type(event)(self._held.text + event.text)
                events += self._release(self._mask.unsettled(self._held.text))
            else:
                events.append(
                    CallArguments(self._arguments(event.text))
                    if isinstance(event, CallArguments)
                    else event
                )
        return events

    def _release(self, end: int) -> list[Event]:
        kind, text = type(self._held), self._held.text
        self._held = kind(text[end:])
        # A marker's last character may be held as the first of another, so unmask before cutting.
        original = self._mask.unmask(text)
        return [kind(original[: len(original) - len(self._held.text)])] if end else []

    def _arguments(self, text: str) -> str:
        try:
            values = json.loads(text)
        except ValueError:
            return self._mask.unmask(text)
        original = self._mask.unmask(values)
        return text if original == values else json.dumps(original, ensure_ascii=False)
