"""Sends the parts of a reply that are text, and not markup."""

from gateway.chat.events import Event, Reasoning, Repair, Text
from gateway.dialects.parse.expectations import Expectations
from gateway.dialects.parse.fences import Fences
from gateway.dialects.parse.origins import Origins
from gateway.dialects.parse.prose import Prose
from gateway.dialects.parse.quotes import Quotes
from gateway.dialects.parse.scanner import Scanner


class TextWriter:
    """Owns the reasoning and the answer, and knows when the answer is inside code or a string.

    It leaves out what the prompt already holds, and control tokens that marked nothing.
    """

    def __init__(
        self, scan: Scanner, origins: Origins, expected: Expectations, events: list[Event]
    ) -> None:
        self._scan = scan
        self._origins = origins
        self._events = events
        self._lead_size = len(expected.lead)
        self._fences = Fences()
        self._quotes = Quotes()
        self._enclosures = self._quotes if expected.json else self._fences
        self.reasoning = Prose(Reasoning, events)
        self.answer = Prose(Text, events)

    @property
    def in_code(self) -> bool:
        return self._fences.inside

    @property
    def in_json_string(self) -> bool:
        return self._quotes.inside

    def write(self, prose: Prose, text: str) -> None:
        """Send the text that the scanner has just passed."""
        start = self._scan.offset - len(text)
        if prose is self.answer:
            self._enclosures.feed(text)
        if start < self._lead_size:
            in_prompt = self._lead_size - start
            prose.skip(text[:in_prompt])
            text = text[in_prompt:]
            start = self._lead_size
        text, strays = self._origins.without_control_tokens(text, start)
        for _ in range(strays):
            self._events.append(Repair("control_token"))
        prose.write(text)

    def write_since(self, prose: Prose, start: int) -> None:
        """What has been read since `start` looked like markup, and is text after all."""
        self.write(prose, self._scan.source(start, self._scan.offset))
