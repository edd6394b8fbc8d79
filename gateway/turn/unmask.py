"""Gives the client back the markers that the model copied in their masked form."""

import json
import re
from itertools import zip_longest

from gateway.chat.events import CallArguments, CallEnd, Event, Logprobs, Reasoning, Repair, Text
from gateway.prompt.history.markers import Mask

JSON_STRING = re.compile(r'"(?:[^"\\]|\\.)*+"')


class Unmasker:
    """Owns the text that may still grow into a masked marker."""

    def __init__(self, mask: Mask) -> None:
        self._mask = mask
        self._held: Reasoning | Text | CallArguments = Text("")

    def filter(self, batch: list[Event]) -> list[Event]:
        events: list[Event] = []
        for event, following in zip_longest(batch, batch[1:]):
            begins_anew = type(event) is not type(self._held)
            if begins_anew and not isinstance(event, Logprobs | Repair):
                events += self._release(len(self._held.text))
                self._held = Text("")
            if isinstance(event, CallArguments) and begins_anew and isinstance(following, CallEnd):
                events.append(CallArguments(self._whole_arguments(event.text)))
            elif isinstance(event, Reasoning | Text | CallArguments):
                self._held = type(event)(self._held.text + event.text)
                events += self._release(self._mask_of_held.unsettled(self._held.text))
            else:
                events.append(event)
        return events

    @property
    def _mask_of_held(self) -> Mask:
        return self._mask.in_json if isinstance(self._held, CallArguments) else self._mask

    def _release(self, end: int) -> list[Event]:
        kind, text = type(self._held), self._held.text
        self._held = kind(text[end:])
        # A marker's last character may be held as the first of another, so unmask before cutting.
        original = self._mask_of_held.unmask(text)
        return [kind(original[: len(original) - len(self._held.text)])] if end else []

    def _whole_arguments(self, text: str) -> str:
        """Each string is decoded, in case the model has written a marker with escapes."""
        return JSON_STRING.sub(lambda found: self._whole_string(found[0]), text)

    def _whole_string(self, literal: str) -> str:
        try:
            value = json.loads(literal)
        except ValueError:
            return self._mask.unmask(literal)
        original = self._mask.unmask(value)
        return literal if original == value else json.dumps(original, ensure_ascii=False)
