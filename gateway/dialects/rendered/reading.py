"""A turn's text so far, and the parser that has read it."""

from typing import NamedTuple

from gateway.chat.events import Event, Repair, Usage
from gateway.chat.request import ChatRequest
from gateway.dialects.rendered.completion import Completion, Transcript
from gateway.dialects.rendered.parse.parser import Expectations, Parser
from gateway.presets.model import Profile
from gateway.schemas.text import is_text


class Position(NamedTuple):
    """A place in a turn: how many pieces had been said, and the counts of tokens there."""

    pieces: int = 0
    output: int = 0
    reasoning: int = 0


class Reading:
    """Owns the transcript and its parser, and can take back what the client has not seen."""

    def __init__(
        self, completion: Completion, request: ChatRequest, profile: Profile, usage: Usage
    ) -> None:
        self._family, self._vocabulary = completion.family, completion.vocabulary
        self._expected = Expectations(
            tools={tool.name: tool.parameters for tool in request.tools},
            allowed={tool.name for tool in request.callable_tools},
            parallel=request.parallel_tool_calls is not False,
            stream_arguments=(
                profile.stream_arguments and request.stream and not request.strict_tools
            ),
            lead=completion.prompt.opening.lead,
            json=request.schema is not None and not is_text(request.schema),
            # A grammar lets the model spell a marker out.
            control_tokens=() if completion.is_forced else self._vocabulary.control_markers,
        )
        self._usage = usage
        self._written: set[int] = set()
        """The indexes of the pieces that we wrote, and not the model."""
        self._hurried_at: int | None = None
        self._settled = Position()
        """Where the parser last made an event for the client."""
        self.transcript: Transcript = []
        self.parser = Parser(self._family, self._expected)

    @property
    def is_blank(self) -> bool:
        """The client has seen nothing of the reply."""
        return not self._settled.pieces

    @property
    def position(self) -> Position:
        return Position(len(self.transcript), self._usage.output, self._usage.reasoning)

    def text_from(self, piece: int) -> str:
        return "".join(text for text, _ in self.transcript[piece:])

    def add(self, text: str, token: int | None) -> list[Event]:
        self.transcript.append((text, token))
        return self._settle_on(self._feed(self.parser, text, token))

    def write(self, text: str) -> list[Event]:
        self._written.add(len(self.transcript))
        self.transcript.append((text, None))
        self._settle()
        return self.parser.write(text)

    def hurry(self) -> list[Event]:
        if self._hurried_at is not None:
            return []
        self._hurried_at = len(self.transcript)
        return self._settle_on(self.parser.hurry())

    def rewind(self, to: Position | None = None) -> None:
        """Take back what the client has not seen, or all that was said after a position."""
        self._settled = to or self._settled
        length, self._usage.output, self._usage.reasoning = self._settled
        del self.transcript[length:]
        self._written = {piece for piece in self._written if piece < length}
        if self._hurried_at is not None and self._hurried_at > length:
            self._hurried_at = None
        self.parser = self._read_again()

    def take_back(self, size: int) -> None:
        """Forget the last characters. The tokens that they cost stay counted."""
        while size > 0 and self.transcript:
            text, _ = self.transcript.pop()
            if len(text) > size:
                self.transcript.append((text[:-size], None))
            size -= len(text)
        self.rewind(self.position)

    def as_if_ended(self) -> Parser:
        """A parser that has read the turn as ending here, which settles all that was held back."""
        if not self.parser.is_undecided:
            return self.parser
        parser = self._read_again()
        parser.finish()
        return parser

    def _read_again(self) -> Parser:
        """A parser can neither go back nor be copied, so a new one reads the transcript."""
        parser = Parser(self._family, self._expected)
        for count, (text, token) in enumerate(self.transcript, 1):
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
