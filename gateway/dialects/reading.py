"""A turn's text so far, and the parser that has read it."""

from gateway.chat.events import Event, Repair, Usage
from gateway.dialects.completion import Transcript
from gateway.dialects.parse.parser import Expectations, Parser
from gateway.dialects.vocabulary import Vocabulary
from gateway.families.syntax import Family


class Reading:
    """Owns the transcript and its parser, and can take back what the client has not seen."""

    def __init__(
        self, family: Family, expected: Expectations, vocabulary: Vocabulary, usage: Usage
    ) -> None:
        self._family, self._expected, self._vocabulary = family, expected, vocabulary
        self._usage = usage
        self._written: set[int] = set()
        """Which pieces we put in the model's mouth."""
        self._hurried_at: int | None = None
        self._settled = (0, 0, 0)
        """The pieces, output and reasoning, when the parser last let something out."""
        self.said: Transcript = []
        self.parser = Parser(family, expected)

    @property
    def is_blank(self) -> bool:
        """The client has seen none of it."""
        return not self._settled[0]

    @property
    def unseen_text(self) -> str:
        return "".join(text for text, _ in self.said[self._settled[0] :])

    def hear(self, text: str, token: int | None) -> list[Event]:
        self.said.append((text, token))
        return self._settle_on(self._feed(text, token))

    def write(self, text: str) -> list[Event]:
        self._written.add(len(self.said))
        self.said.append((text, None))
        self._settle()
        return self.parser.write(text)

    def hurry(self) -> list[Event]:
        if self._hurried_at is not None:
            return []
        self._hurried_at = len(self.said)
        return self._settle_on(self.parser.hurry())

    def rewind(self) -> None:
        """A parser cannot go back, so a new one reads what is kept."""
        length, self._usage.output, self._usage.reasoning = self._settled
        del self.said[length:]
        self.parser = Parser(self._family, self._expected)
        if self._hurried_at is not None and self._hurried_at > length:
            self._hurried_at = None
        for count, (text, token) in enumerate(self.said, 1):
            if count - 1 in self._written:
                self.parser.write(text)
            else:
                self._feed(text, token)
            if count == self._hurried_at:
                self.parser.hurry()

    def _feed(self, text: str, token: int | None) -> list[Event]:
        return self.parser.feed(text, control=token in self._vocabulary.control)

    def _settle_on(self, events: list[Event]) -> list[Event]:
        if any(not isinstance(event, Repair) for event in events):
            self._settle()
        return events

    def _settle(self) -> None:
        self._settled = (len(self.said), self._usage.output, self._usage.reasoning)
