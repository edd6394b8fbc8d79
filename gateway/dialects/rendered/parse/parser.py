"""The one streaming parser: a model's text in, events out, for any family.

A turn is answer text with markers in it. `_turn` sends the text up to each marker, and the rules
in `meaning.py` say what that marker means where it stands.
"""

from functools import partial
from typing import assert_never

from gateway.chat.events import Event, Repair
from gateway.dialects.rendered.parse.blocks import BlockReader
from gateway.dialects.rendered.parse.call_events import CallEvents
from gateway.dialects.rendered.parse.expectations import Expectations
from gateway.dialects.rendered.parse.headers import read_header
from gateway.dialects.rendered.parse.loose import LooseCalls
from gateway.dialects.rendered.parse.meaning import BARE_STARTS, Meaning, Surroundings, meaning_of
from gateway.dialects.rendered.parse.origins import Origins
from gateway.dialects.rendered.parse.prose import Prose
from gateway.dialects.rendered.parse.quoted import closer_seems_quoted
from gateway.dialects.rendered.parse.scanner import Markers, Reader, Scanner, discard, markers
from gateway.dialects.rendered.parse.writer import TextWriter
from gateway.families.syntax import Family, Thought

__all__ = ["Expectations", "Parser"]

SENTENCE_GOES_ON = ",:;([{<"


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
        self._loose_starts = family.calls.loose_starts if expected.allowed else ()
        self._header_starts = family.headers.starts if family.headers else ()
        self._nested_answers = 0
        self._closed_its_thought = False
        self._marker_start = 0
        self._calls_start = 0 if self._bare_starts else -1
        self.in_thought = False
        self.mentions = 0
        """How many markers were only spoken of. A grammar would take each of them as used."""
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
    def is_undecided(self) -> bool:
        """Some of the text would be read otherwise, or only read at all, if the turn ended now."""
        holds_text = self._text.written_up_to < self._scan.size and not self.has_calls
        return self.in_thought or self.in_call or holds_text

    @property
    def last_calls(self) -> str:
        """The markup of the calls with which the text ends. Empty if it ends otherwise."""
        is_last = self.has_calls and self._calls_start >= self._text.written_up_to
        return self._scan.source(self._calls_start, self._scan.size) if is_last else ""

    @property
    def in_arguments(self) -> bool:
        return self._calls.name is not None

    @property
    def ended_in_call(self) -> bool:
        """After `finish`, whether the text broke off inside a call."""
        return self._calls.left_open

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
    def equal_calls(self) -> int:
        """How many times in a row the last whole call has been written."""
        return self._calls.equal.in_a_row

    @property
    def ended(self) -> bool:
        """The model has spelled out the marker that ends its turn."""
        return self._said_its_end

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
        """Parse text that we wrote in the model's place. Its markers always count."""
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
            if not is_real or (yield from self._is_in_quotes(prose, marker)):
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

    def _is_in_quotes(self, prose: Prose, marker: str) -> Reader[bool]:
        """Whether the marker that has just been taken follows an opening quote or backtick.

        A thought may well end on such a mark, so its closer must also be followed by one.
        """
        if not prose.fences.after_quote or self._origins.was_written(self._marker_start):
            return False
        thought = self._family.thought
        if not (self.in_thought and thought and marker == thought.close):
            return True
        self.mentions += 1  # A grammar would not let the closing mark follow.
        return bool((yield from self._scan.sees(prose.fences.last_character)))

    def _mention(self, prose: Prose, marker: str) -> None:
        """The marker that has just been taken is text."""
        if marker not in self._loose_starts:
            self.mentions += 1
        self._text.write_since(prose, self._marker_start)

    def _meaning(self, marker: str) -> Meaning:
        if self._text.in_json_string:
            return Meaning.TEXT
        surroundings = Surroundings(
            family=self._family,
            fences=self._text.answer.fences,
            in_code=self._text.in_code,
            expects_json=self._expected.json,
            has_answer=self.has_answer,
            has_calls=self.has_calls,
            is_first=not self.has_answer and not self._calls.sent,
            closed_its_thought=self._closed_its_thought,
            in_nested_answer=self._nested_answers > 0,
        )
        return meaning_of(marker, surroundings)

    def _follow(self, marker: str) -> Reader[str]:
        """Act on a marker outside a thought. Returns the next one, if that has been taken too."""
        start, answer = self._marker_start, self._text.answer
        match meaning := self._meaning(marker):
            case Meaning.THOUGHT:
                return (yield from self._thought())
            case Meaning.CALLS:
                yield from self._calls_or_text(start)
            case Meaning.MAYBE_FENCED_CALLS:
                yield from self._fenced_calls_or_text(start)
            case Meaning.MAYBE_FRAMING:
                yield from self._framing_or_text(marker)
            case Meaning.MAYBE_BARE_CALLS:
                yield from self._bare_calls_or_text(marker, start)
            case Meaning.MAYBE_LOOSE_CALLS:
                yield from self._loose_calls_or_text(marker, start)
            case Meaning.MAYBE_STRAY:
                yield from self._stray_or_text(marker)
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
        openers = (*self._call_openers, *(thought.openers if thought else ()))
        if marker in openers and not self._expected.json:
            self._mention(self._text.answer, marker)
        else:
            self._text.write_since(self._text.answer, self._marker_start)

    def _note_calls(self, start: int) -> None:
        if self._calls_start < self._text.written_up_to:
            self._calls_start = start

    def _calls_or_text(self, start: int) -> Reader[None]:
        self._note_calls(start)
        fences = self._text.answer.fences
        in_a_phrase = (fences.in_backticks or fences.in_a_phrase) and not self.has_calls
        if in_a_phrase:
            self.mentions += 1  # What follows is still a call if it is written as one.
        if fences.in_backticks and (yield from self._blocks.is_quoted()):
            self._text.write_since(self._text.answer, start)
            return
        yield from self._blocks.in_answer(start, in_a_phrase=in_a_phrase)

    def _fenced_calls_or_text(self, start: int) -> Reader[None]:
        answer = self._text.answer
        self.mentions += 1
        if (yield from self._blocks.is_in_fence(answer.fences.mark)):
            self._text.write_since(answer, start)
        else:
            answer.fences.forget_fence()
            yield from self._blocks.in_answer(start, in_a_phrase=False)

    def _framing_or_text(self, marker: str) -> Reader[None]:
        scan, family, end = self._scan, self._family, self._scan.offset
        yield from scan.space()
        followers = (*family.noise, *family.answer_open, *family.calls.open, *self._header_starts)
        ends_the_answer = bool((yield from scan.sees(*followers))) or scan.exhausted
        scan.go_to(end)
        if not ends_the_answer:
            self._as_text(marker)

    def _loose_calls_or_text(self, marker: str, start: int) -> Reader[None]:
        self._scan.go_to(start)
        if (yield from self._loose.block(self._text.answer.fences)):
            self._text.answer.separate()
        else:
            self._scan.go_to(start + len(marker))
            self._as_text(marker)

    def _stray_or_text(self, marker: str) -> Reader[None]:
        """Drop an empty thought that ends the turn, or a closer that touches a call."""
        scan, thought, end = self._scan, self._family.thought, self._scan.offset
        assert thought
        is_stray = False
        if marker in thought.openers:
            yield from scan.space()
            if (yield from scan.take(thought.close)):
                is_stray = yield from scan.only_space_is_left()
        if is_stray or (yield from scan.sees(*self._call_openers)):
            self._calls.repair("stray_marker")
        else:
            scan.go_to(end)
            self._as_text(marker)

    def _bare_calls_or_text(self, marker: str, start: int) -> Reader[None]:
        self._note_calls(start)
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
            self._closed_its_thought = not self._origins.was_written(self._marker_start)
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
            wanted = markers(*enders, *openers, *family.ends)
            marker = yield from self._text_up_to(wanted, reasoning)
            start = self._marker_start
            if marker in openers and not family.calls.ends_thought:
                yield from self._draft(thought, start)
            elif marker in family.ends and (fences.quoting or fences.mid_sentence):
                self._text.write_since(reasoning, start)
            elif marker != thought.close or not (yield from self._is_quoted(thought, begun)):
                return marker
            else:
                self._text.write_since(reasoning, start)

    def _is_quoted(self, thought: Thought, begun: int) -> Reader[bool]:
        """A closer that only seems quoted is the real one unless the turn has another."""
        scan, end = self._scan, self._scan.offset
        if self._origins.was_written(self._marker_start) or self._family.headers:
            return False
        if not (yield from closer_seems_quoted(scan, thought, self._text.reasoning.fences, begun)):
            return False
        self.mentions += 1
        has_another = yield from scan.until(markers(thought.close), discard)
        scan.go_to(end)
        return bool(has_another) or scan.cut

    def _draft(self, thought: Thought, start: int) -> Reader[None]:
        self._note_calls(start)
        if not (yield from self._blocks.in_thought(start, thought.close)):
            # Stop looking for drafts, since reading the text again for each opener is quadratic.
            self._call_openers_in_thought = ()
