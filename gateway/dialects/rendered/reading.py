"""A turn's text so far, and the parser that has read it."""

from typing import NamedTuple

from gateway.chat.events import Event, Repair, Usage
from gateway.dialects.rendered.completion import Transcript
from gateway.dialects.rendered.parse.parser import Expectations, Parser
from gateway.dialects.vocabulary import Vocabulary
from gateway.families.syntax import Family


class Position(NamedTuple):
    """A place in a turn: how many pieces had been said, and the counts of tokens there."""

    pieces: int = 0
    output: int = 0
    reasoning: int = 0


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
        self._settled = Position()
        """Where the parser last let something out."""
        self.said: Transcript = []
        self.parser = Parser(family, expected)

    @property
    def is_blank(self) -> bool:
        """The client has seen none of it."""
        return not self._settled.pieces

    @property
    def position(self) -> Position:
        return Position(len(self.said), self._usage.output, self._usage.reasoning)

    def text_from(self, piece: int) -> str:
        return "".join(text for text, _ in self.said[piece:])

    def hear(self, text: str, token: int | None) -> list[Event]:
        self.said.append((text, token))
        return self._settle_on(self._feed(self.parser, text, token))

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

    def rewind(self, to: Position | None = None) -> None:
        """Take back what the client has not seen, or all that was said after a position."""
        self._settled = to or self._settled
        length, self._usage.output, self._usage.reasoning = self._settled
        del self.said[length:]
        self._written = {piece for piece in self._written if piece < length}
        if self._hurried_at is not None and self._hurried_at > length:
            self._hurried_at = None
        self.parser = self._read_again()

    def take_back(self, size: int) -> None:
        """Forget the last characters. The tokens that they cost stay counted."""
        while size > 0 and self.said:
            text, _ = self.said.pop()
            if len(text) > size:
                self.said.append((text[:-size], None))
            size -= len(text)
        self.rewind(self.position)

    def as_if_ended(self) -> Parser:
        """A parser that has read the turn as ending here, which settles all that was held back."""
        parser = self._read_again()
        parser.finish()
        return parser

    def _read_again(self) -> Parser:
        """A parser can neither go back nor be copied, so a new one reads the transcript."""
        parser = Parser(self._family, self._expected)
        for count, (text, token) in enumerate(self.said, 1):
            if count - 1 in self._written:
                parser.write(text)
            else:
                self._feed(parser, text, token)
            if count == self._hurried_at:
                parser.hurry()
        return parser

    def _feed(self, parser: Parser, text: str, token: int | None) -> list[Event]:
        return parser.feed(text, control=token in self._vocabulary.control)

    def _settle_on(self, events: list[Event]) -> list[Event]:
        if any(not isinstance(event, Repair) for event in events):
            self._settle()
        return events

    def _settle(self) -> None:
        self._settled = self.position
