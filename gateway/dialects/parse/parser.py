"""The one streaming parser: a model's text in, events out, for any family.

A turn is answer text with markers in it. `_turn` sends the text up to each marker, and `_meaning`
says what that marker means where it stands: the same characters may open a call in one place and
be quoted in another.
"""

import re
from enum import Enum, auto
from functools import partial
from typing import assert_never

from gateway.chat.events import Event, Repair
from gateway.dialects.parse.blocks import BlockReader
from gateway.dialects.parse.call_events import CallEvents
from gateway.dialects.parse.expectations import Expectations
from gateway.dialects.parse.headers import read_header
from gateway.dialects.parse.loose import LooseCalls
from gateway.dialects.parse.origins import Origins
from gateway.dialects.parse.prose import Prose
from gateway.dialects.parse.quoted import SPOKEN_OF, closer_is_quoted, next_two
from gateway.dialects.parse.scanner import Markers, Reader, Scanner, markers
from gateway.dialects.parse.writer import TextWriter
from gateway.families.syntax import Family, Thought

__all__ = ["Expectations", "Parser"]

BARE_STARTS = ('\n{"name"', '\n{"type"')
"""Where a call with no opener may follow text."""
SENTENCE_GOES_ON = ",:;([{<"
XML_CLOSER = re.compile(r"</\w+>")


class Meaning(Enum):
    """What a marker outside a thought stands for."""

    TEXT = auto()
    NOTHING = auto()
    THOUGHT = auto()
    CALLS = auto()
    MAYBE_BARE_CALLS = auto()
    MAYBE_LOOSE_CALLS = auto()
    MAYBE_STRAY = auto()
    """A closer that closes nothing, or a late thought's opener. What follows decides."""
    END = auto()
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
            self._scan, family, expected.tools, self._calls, self._text, self._events
        )
        self._loose = LooseCalls(self._scan, family, expected, self._calls)

        self._call_openers = family.calls.open if expected.tools else ()
        self._call_openers_in_thought = self._call_openers
        self._bare_starts = BARE_STARTS if family.calls.bare and expected.tools else ()
        loose = (family.calls.inner_opener, family.calls.tag_prefix)
        self._loose_starts = tuple(filter(None, loose)) if expected.allowed else ()
        closers = family.calls.spare_closers if expected.tools else ()
        self._block_closers = (*closers[-1:], "\n".join(closers)) if closers else ()
        self._header_starts = family.headers.starts if family.headers else ()
        self._nested_answers = 0
        self._mentioned_openers = 0
        self._marker_start = 0
        self.in_thought = False
        self.mentions = 0
        """How many markers were only spoken of. A grammar would take each for the real thing."""
        self._said_its_end = False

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
        return self._blocks.after_opener or self._calls.is_open

    @property
    def mid_sentence(self) -> bool:
        last = self._text.answer.last_character
        return self._text.in_code or last.isalnum() or last in SENTENCE_GOES_ON

    @property
    def after_backtick(self) -> bool:
        return self._text.answer.fences.after_backtick

    @property
    def after_colon(self) -> bool:
        return self._text.answer.last_character in (":", "：")

    @property
    def in_code(self) -> bool:
        if self.in_thought:
            return self._text.reasoning.fences.inside
        return self._text.in_code or self._expected.json

    @property
    def repeats_held(self) -> int:
        return self._calls.repeats

    @property
    def ended(self) -> bool:
        """Nothing more that the model says can be of use."""
        return self._said_its_end or self._calls.looping

    def hurry(self) -> list[Event]:
        """From now on, a call's arguments are sent as they are written."""
        self._calls.hurry()
        return self.feed("")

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
        own = (
            *((*thought.openers, thought.close) if thought else ()),
            *self._call_openers,
            *self._loose_starts,
            *self._block_closers,
            *self._header_starts,
            *family.answer_open,
            *family.noise,
            *family.ends,
        )
        wanted = markers(*own, *self._bare_starts)
        if self._bare_starts:
            yield from self._blocks.bare()
        while not self._said_its_end:
            yield from self._calls_as_whole_reply(own)
            if not (marker := (yield from self._text_up_to(wanted, self._text.answer))):
                break
            while marker:
                marker = yield from self._follow(marker)
        self._calls.release_repeats()
        if not self._calls.sent and not self._said_its_end:
            self._text.answer.flush()

    def _calls_as_whole_reply(self, own_markers: tuple[str, ...]) -> Reader[None]:
        scan, expected = self._scan, self._expected
        if self.has_answer or self.has_calls or expected.json or not expected.allowed:
            return
        start = scan.offset
        yield from scan.space()
        if (yield from scan.sees(*own_markers)) or not (yield from self._loose.whole_reply()):
            scan.go_to(start)

    def _text_up_to(self, wanted: Markers, prose: Prose) -> Reader[str]:
        """Send text up to the next real marker, and return that. At the end it is empty."""
        scan, send = self._scan, partial(self._text.write, prose)
        while marker := (yield from scan.until(wanted, send)):
            start, end = scan.offset - len(marker), scan.offset
            self._marker_start = start
            is_real = marker in self._family.ends or self._origins.is_real(marker, start)
            if not is_real:
                send(marker)
            elif prose.fences.after_quote and not self._origins.was_written(start):
                self._mention(prose, marker)
            elif not marker.startswith(self._header_starts) or self._text.in_json_string:
                break
            elif usual := (yield from read_header(scan, self._family, self._expected, start)):
                return usual
            elif scan.exhausted and prose is self._text.answer and not self.has_answer:
                return ""  # The turn ended inside a header.
            else:
                scan.go_to(end)
                break
        return marker

    def _mention(self, prose: Prose, marker: str) -> None:
        """The marker that has just been taken is text."""
        if marker not in self._loose_starts:
            self.mentions += 1
        self._text.write_since(prose, self._marker_start)

    def _meaning(self, marker: str) -> Meaning:
        family, thought = self._family, self._family.thought
        fences = self._text.answer.fences
        nothing_said = not self.has_answer and not self._calls.sent
        opens_thought = thought is not None and marker in thought.openers
        closes_thought = thought is not None and marker == thought.close

        if self._text.in_json_string:
            return Meaning.TEXT
        if thought and opens_thought and (nothing_said or thought.reopens):
            return Meaning.THOUGHT
        if marker in family.answer_open:
            inside_the_answer = self.has_answer and not family.lead and not self.has_calls
            return Meaning.NESTED_OPENER if inside_the_answer else Meaning.NOTHING
        if marker in family.noise:
            return Meaning.NESTED_CLOSER if self._nested_answers else Meaning.NOTHING
        if closes_thought and nothing_said:
            return Meaning.NOTHING  # it closes a thought that was never opened
        if self._text.in_code:
            return Meaning.TEXT
        if marker in self._call_openers:
            return Meaning.CALLS
        if marker in self._bare_starts and not self._expected.json:
            return Meaning.MAYBE_BARE_CALLS
        if fences.in_backticks:
            return Meaning.TEXT
        if marker in family.ends:
            return Meaning.END
        if marker in self._loose_starts and fences.in_indented_code:
            return Meaning.TEXT
        # A word, such as Gemma's `call:`, is too common to count inside a sentence.
        if marker in self._loose_starts and not (marker[0].isalpha() and fences.in_a_phrase):
            return Meaning.MAYBE_LOOSE_CALLS
        is_a_tag = opens_thought or closes_thought or marker in self._block_closers
        if is_a_tag and not fences.mid_sentence and not self._mentioned_openers:
            return Meaning.MAYBE_STRAY
        return Meaning.TEXT

    def _follow(self, marker: str) -> Reader[str]:
        """Act on a marker outside a thought. Returns the next one, if that has been taken too."""
        start, answer = self._marker_start, self._text.answer
        match meaning := self._meaning(marker):
            case Meaning.THOUGHT:
                return (yield from self._thought())
            case Meaning.CALLS:
                yield from self._calls_or_text(start)
            case Meaning.MAYBE_BARE_CALLS:
                yield from self._bare_calls_or_text(marker, start)
            case Meaning.MAYBE_LOOSE_CALLS:
                yield from self._loose_calls_or_text(marker, start)
            case Meaning.MAYBE_STRAY:
                yield from self._stray_or_text(marker, start)
            case Meaning.END:
                self._said_its_end = True
                self._calls.repair("spelled_end")
            case Meaning.NESTED_OPENER:
                self._nested_answers += 1
                self._text.write_since(answer, start)
            case Meaning.NESTED_CLOSER:
                self._nested_answers -= 1
                self._text.write_since(answer, start)
            case Meaning.TEXT:
                self._as_text(marker)
            case Meaning.NOTHING:
                pass
            case _:
                assert_never(meaning)
        return ""

    def _as_text(self, marker: str) -> None:
        thought = self._family.thought
        if thought and marker in thought.openers:
            self._mentioned_openers += 1
        if marker in self._call_openers and not self._expected.json:
            self._mention(self._text.answer, marker)
        else:
            self._text.write_since(self._text.answer, self._marker_start)

    def _calls_or_text(self, start: int) -> Reader[None]:
        fences, calls_before = self._text.answer.fences, self.has_calls
        if (fences.in_backticks or fences.in_a_phrase) and not calls_before:
            self.mentions += 1  # What follows is still a call if it is written as one.
        if fences.in_backticks and (yield from self._blocks.is_quoted()):
            self._text.write_since(self._text.answer, start)
            return
        yield from self._blocks.in_answer(start)
        if self.has_calls == calls_before and not self._calls.sent:
            self._mentioned_openers += 1

    def _loose_calls_or_text(self, marker: str, start: int) -> Reader[None]:
        self._scan.go_to(start)
        if (yield from self._loose.block(self._text.answer.fences)):
            self._text.answer.separate()
        else:
            self._scan.go_to(start + len(marker))
            self._as_text(marker)

    def _stray_or_text(self, marker: str, start: int) -> Reader[None]:
        """A stray closer, or an empty thought, is dropped unless a sentence goes on from it."""
        scan, thought, end = self._scan, self._family.thought, self._scan.offset
        if thought and marker in thought.openers:
            yield from scan.space()
            is_stray = bool((yield from scan.take(thought.close)))
        else:
            is_stray = yield from self._closer_is_stray(marker)
        if is_stray and not SPOKEN_OF.fullmatch((yield from next_two(scan))):
            self._calls.repair("stray_marker")
        else:
            scan.go_to(end)
            self._as_text(marker)

    def _closer_is_stray(self, marker: str) -> Reader[bool]:
        """One that touches text may be that text's own XML, unless it is none or a call follows."""
        fences = self._text.answer.fences
        may_end_text = marker not in self._block_closers or fences.after_a_sentence
        if fences.at_line_start or (may_end_text and not XML_CLOSER.match(marker)):
            return True
        end = self._scan.offset
        yield from self._scan.space()
        is_before_a_call = yield from self._scan.sees(*self._call_openers)
        self._scan.go_to(end)
        return bool(is_before_a_call)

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
        while (yield from self._scan.take(*thought.openers)):
            yield from self._scan.space()

        marker = yield from self._reasoning(thought)
        if not marker:
            # The text ended first. Calls that ended the turn have ended the thought too.
            self.in_thought = not self._calls.sent
            return ""
        self.in_thought = False
        if marker == thought.close:
            return ""
        self._events.append(Repair("unended_thought"))
        return marker

    def _reasoning(self, thought: Thought) -> Reader[str]:
        """Send reasoning, drafted calls included, up to any marker that ends a thought."""
        family, scan, reasoning = self._family, self._scan, self._text.reasoning
        enders = (thought.close, family.lead, *family.answer_open, *self._header_starts)
        begun, fences = scan.offset, reasoning.fences
        while True:
            openers = self._call_openers_in_thought
            wanted = markers(*enders, *openers, *self._loose_starts, *family.ends)
            marker = yield from self._text_up_to(wanted, reasoning)
            start = self._marker_start
            if marker in openers and not family.calls.ends_thought:
                yield from self._draft(thought, start)
            elif marker in self._loose_starts:
                yield from self._loose_draft(marker, start)
            elif marker in family.ends and (fences.quoting or fences.mid_sentence):
                self._text.write_since(reasoning, start)
            elif marker == thought.close and (yield from self._is_quoted(thought, begun)):
                self._mention(reasoning, marker)
            else:
                return marker

    def _is_quoted(self, thought: Thought, begun: int) -> Reader[bool]:
        if self._origins.was_written(self._marker_start) or self._family.headers:
            return False
        return (
            yield from closer_is_quoted(self._scan, thought, self._text.reasoning.fences, begun)
        )

    def _draft(self, thought: Thought, start: int) -> Reader[None]:
        fences = self._text.reasoning.fences
        if fences.mid_sentence or fences.in_a_phrase or fences.inside or fences.in_backticks:
            self.mentions += 1
        if not (yield from self._blocks.in_thought(start, thought.close)):
            # Its text is read again, and that must not happen for every opener in it.
            self._call_openers_in_thought = ()

    def _loose_draft(self, marker: str, start: int) -> Reader[None]:
        fences = self._text.reasoning.fences
        self._scan.go_to(start)
        may_be_a_call = fences.at_line_start and not (fences.inside or fences.in_indented_code)
        if not (may_be_a_call and (yield from self._loose.last_words())):
            self._scan.go_to(start + len(marker))
            self._text.write_since(self._text.reasoning, start)
