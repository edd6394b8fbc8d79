"""The one streaming parser: a model's text in, events out, for any family.

A turn is answer text with markers in it. `_turn` sends the text up to each marker, and `_meaning`
says what that marker means where it stands: the same characters may open a call in one place and
be quoted in another.
"""

from enum import Enum, auto
from functools import partial
from typing import assert_never

from gateway.chat.events import Event, Repair
from gateway.dialects.parse.blocks import BlockReader
from gateway.dialects.parse.call_events import CallEvents
from gateway.dialects.parse.expectations import Expectations
from gateway.dialects.parse.origins import Origins
from gateway.dialects.parse.prose import Prose
from gateway.dialects.parse.scanner import Markers, Reader, Scanner, markers
from gateway.dialects.parse.writer import TextWriter
from gateway.families.syntax import Family

__all__ = ["Expectations", "Parser"]

BARE_STARTS = ('\n{"name"', '\n{"type"')
"""Where a call with no opener may follow text."""
SENTENCE_GOES_ON = ",:;([{<"


class Meaning(Enum):
    """What a marker outside a thought stands for."""

    TEXT = auto()
    NOTHING = auto()
    THOUGHT = auto()
    CALLS = auto()
    MAYBE_BARE_CALLS = auto()
    NESTED_OPENER = auto()
    """An answer's opener inside the answer, such as `<response>` in XML. It is text."""
    NESTED_CLOSER = auto()


class Parser:
    """Parses one turn. It owns the place in that turn, and the events not yet handed out.

    `BlockReader` reads the calls and `TextWriter` sends the text. All three share one scanner and
    one list of events.
    """

    def __init__(self, family: Family, expected: Expectations) -> None:
        self._family = family
        self._expected = expected
        self._events: list[Event] = []
        self._scan = Scanner()
        self._origins = Origins(expected.control_tokens)
        self._text = TextWriter(self._scan, self._origins, expected, self._events)
        self._calls = CallEvents(expected, self._events)
        self._blocks = BlockReader(
            self._scan, family.calls, expected.tools, self._calls, self._text, self._events
        )

        self._call_openers = family.calls.open if expected.tools else ()
        self._call_openers_in_thought = self._call_openers
        self._bare_starts = BARE_STARTS if family.calls.bare and expected.tools else ()
        self._nested_answers = 0
        self.in_thought = False

        self._reader = self._turn()
        self.write(expected.lead)

    @property
    def has_answer(self) -> bool:
        return self._text.answer.spoken

    @property
    def calls_sent(self) -> int:
        return self._calls.sent

    @property
    def has_calls(self) -> bool:
        """Whether any call has been read, sent or not."""
        return self._calls.any_read

    @property
    def in_call(self) -> bool:
        return self._blocks.after_opener or self._calls.name is not None

    @property
    def mid_sentence(self) -> bool:
        last = self._text.answer.last_character
        return self._text.in_code or last.isalnum() or last in SENTENCE_GOES_ON

    def feed(self, text: str, control: bool = False) -> list[Event]:
        """`control` says that the text is one sampled control token."""
        if control:
            self._origins.note_sampled(self._scan.size, text)
        self._scan.feed(text)
        next(self._reader, None)
        events = self._events.copy()
        self._events.clear()
        return events

    def write(self, text: str) -> list[Event]:
        """Text that we put in the model's mouth. Its markers are real."""
        self._origins.note_written(self._scan.size, text)
        return self.feed(text)

    def finish(self, cut: bool = False) -> list[Event]:
        """`cut` says that a limit ended the text, and not the model."""
        self._scan.end(cut=cut)
        return self.feed("")

    def _turn(self) -> Reader[None]:
        family, thought = self._family, self._family.thought
        thought_markers = (thought.open, thought.close) if thought else ()
        wanted = markers(
            *thought_markers,
            *self._call_openers,
            *self._bare_starts,
            *family.answer_open,
            *family.noise,
        )
        if self._bare_starts:
            yield from self._blocks.bare()
        while marker := (yield from self._text_up_to(wanted, self._text.answer)):
            while marker:
                marker = yield from self._follow(marker)
        if not self._calls.sent:
            self._text.answer.flush()

    def _text_up_to(self, wanted: Markers, prose: Prose) -> Reader[str]:
        """Send text up to the next real marker, and return that. At the end it is empty."""
        send = partial(self._text.write, prose)
        while marker := (yield from self._scan.until(wanted, send)):
            if self._origins.is_real(marker, self._scan.offset - len(marker)):
                break
            send(marker)
        return marker

    def _meaning(self, marker: str) -> Meaning:
        family, thought = self._family, self._family.thought
        nothing_said = not self.has_answer and not self._calls.sent

        if self._text.in_json_string:
            return Meaning.TEXT
        if thought and marker == thought.open and (nothing_said or thought.reopens):
            return Meaning.THOUGHT
        if marker in self._call_openers and not self._text.in_code:
            return Meaning.CALLS
        if marker in self._bare_starts and not self._text.in_code and not self._expected.json:
            return Meaning.MAYBE_BARE_CALLS
        if marker in family.answer_open:
            inside_the_answer = self.has_answer and not family.lead and not self.has_calls
            return Meaning.NESTED_OPENER if inside_the_answer else Meaning.NOTHING
        if marker in family.noise:
            return Meaning.NESTED_CLOSER if self._nested_answers else Meaning.NOTHING
        if thought and marker == thought.close and nothing_said:
            return Meaning.NOTHING  # it closes a thought that was never opened
        return Meaning.TEXT

    def _follow(self, marker: str) -> Reader[str]:
        """Act on a marker outside a thought. Returns the next one, if that has been taken too."""
        start = self._scan.offset - len(marker)
        match meaning := self._meaning(marker):
            case Meaning.THOUGHT:
                return (yield from self._thought())
            case Meaning.CALLS:
                yield from self._blocks.in_answer(start)
            case Meaning.MAYBE_BARE_CALLS:
                yield from self._bare_calls_or_text(marker, start)
            case Meaning.NESTED_OPENER:
                self._nested_answers += 1
                self._text.write_since(self._text.answer, start)
            case Meaning.NESTED_CLOSER:
                self._nested_answers -= 1
                self._text.write_since(self._text.answer, start)
            case Meaning.TEXT:
                self._text.write_since(self._text.answer, start)
            case Meaning.NOTHING:
                pass
            case _:
                assert_never(meaning)
        return ""

    def _bare_calls_or_text(self, marker: str, start: int) -> Reader[None]:
        self._scan.go_to(start)  # this marker is the beginning of the call itself
        yield from self._blocks.bare()
        found_no_call = self._scan.offset == start
        if found_no_call:
            yield from self._scan.take(marker)
            self._text.write_since(self._text.answer, start)

    def _thought(self) -> Reader[str]:
        """Read a thought. Returns the marker that ended it, if that marker means more."""
        thought = self._family.thought
        assert thought
        self.in_thought = True
        self._text.reasoning.separate()
        yield from self._scan.space()
        # A model may repeat the opener that the prompt wrote.
        yield from self._scan.take(thought.open)

        marker = yield from self._reasoning_up_to(thought.close)
        if not marker:
            # The text ended first. Calls that ended the turn have ended the thought too.
            self.in_thought = not self._calls.sent
            return ""
        self.in_thought = False
        if marker == thought.close:
            return ""
        self._events.append(Repair("unended_thought"))
        return marker

    def _reasoning_up_to(self, closer: str) -> Reader[str]:
        """Send reasoning, drafted calls included, up to any marker that ends a thought."""
        family = self._family
        while True:
            openers = self._call_openers_in_thought
            wanted = markers(closer, family.lead, *family.answer_open, *openers)
            marker = yield from self._text_up_to(wanted, self._text.reasoning)
            opens_a_draft = marker in openers and not family.calls.ends_thought
            if not opens_a_draft:
                return marker
            start = self._scan.offset - len(marker)
            stayed_inside = yield from self._blocks.in_thought(start, closer)
            if not stayed_inside:
                # Its text is read again, and that must not happen for every opener in it.
                self._call_openers_in_thought = ()
