"""Sends the parts of a reply that are text, and not markup."""

from gateway.chat.events import Event, Reasoning, Repair, Text
from gateway.dialects.rendered.parse.expectations import Expectations
from gateway.dialects.rendered.parse.origins import Origins
from gateway.dialects.rendered.parse.prose import Prose
from gateway.dialects.rendered.parse.quotes import Quotes
from gateway.dialects.rendered.parse.scanner import Scanner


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
        self._is_json = expected.json
        self._quotes = Quotes()
        self.reasoning = Prose(Reasoning, events)
        self.answer = Prose(Text, events)
        self.written_up_to = 0

    @property
    def in_code(self) -> bool:
        return self.answer.fences.inside

    @property
    def in_json_string(self) -> bool:
        return self._quotes.inside

    def write(self, prose: Prose, text: str) -> None:
        """Send the text that the scanner has just passed."""
        self.written_up_to = self._scan.offset
        start = self.written_up_to - len(text)
        # Where a control token is quoted, the model means its text.
        has_strays = self._origins.has_sampled_since(start) and not prose.fences.quoting
        (self._quotes if self._is_json and prose is self.answer else prose.fences).feed(text)
        if start < self._lead_size:
            in_prompt = self._lead_size - start
            prose.skip(text[:in_prompt])
            text = text[in_prompt:]
            start = self._lead_size
        if has_strays:
            text, strays = self._origins.without_control_tokens(text, start)
            self._events += [Repair("control_token") for _ in range(strays)]
        prose.write(text)

    def write_since(self, prose: Prose, start: int) -> None:
        """What has been read since `start` looked like markup, and is text after all."""
        self.write(prose, self._scan.source(start, self._scan.offset))
