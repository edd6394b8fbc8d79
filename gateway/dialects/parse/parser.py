"""The one streaming parser: a model's text in, events out, for any family."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from gateway.chat.events import Event, Reasoning, Repair, Text
from gateway.dialects.parse.call_events import CallEvents
from gateway.dialects.parse.calls import CallReader
from gateway.dialects.parse.fences import Fences
from gateway.dialects.parse.origins import Origins
from gateway.dialects.parse.prose import Prose
from gateway.dialects.parse.quotes import Quotes
from gateway.dialects.parse.scanner import Malformed, Markers, Reader, Scanner, markers
from gateway.families.syntax import Family


@dataclass(frozen=True)
class Expectations:
    tools: Mapping[str, Any] = field(default_factory=dict)
    """Each offered tool's parameter schema."""
    allowed: Collection[str] = ()
    parallel: bool = True
    stream_arguments: bool = False
    lead: str = ""
    """The part of this turn that is already in the prompt. It is parsed, and not sent."""
    control_tokens: Collection[str] = ()
    """A marker that holds one of these counts only if that token was sampled. Spelled out, it is text."""
    json: bool = False
    """The answer is JSON, so a marker in one of its strings is text."""


BARE_STARTS = ('\n{"name"', '\n{"type"')
"""Where a call with no opener may follow text."""


class Parser:
    def __init__(self, family: Family, expected: Expectations) -> None:
        self._family = family
        self._expected = expected
        self._events: list[Event] = []
        self._scan = Scanner()
        self._reasoning, self._answer = Prose(Reasoning, self._events), Prose(Text, self._events)
        self._fences, self._quotes = Fences(), Quotes()
        self._calls = CallEvents(
            self._events,
            expected.tools,
            expected.allowed,
            expected.parallel,
            expected.stream_arguments,
        )
        self._openers = family.calls.open if expected.tools else ()
        self._bare_starts = BARE_STARTS if family.calls.bare and expected.tools else ()
        self._thought_openers = self._openers
        self._origins = Origins(expected.control_tokens)
        self._nested_answers = 0
        self._bare_from = 0
        """Text before this offset has failed as a bare call, and reading it again would take quadratic time."""
        self._cut = False
        self._whole_up_to: int | None = None
        self.in_thought = False
        self._after_opener = False
        self._reader = self._turn()
        self.write(expected.lead)

    @property
    def has_answer(self) -> bool:
        return self._answer.spoken

    @property
    def calls_sent(self) -> int:
        return self._calls.sent

    @property
    def has_calls(self) -> bool:
        """Whether any call has been read, sent or not."""
        return bool(self._calls.sent or self._calls.dropped or self._calls.drafts)

    @property
    def in_call(self) -> bool:
        return self._after_opener or self._calls.name is not None

    @property
    def mid_sentence(self) -> bool:
        last = self._answer.last_character
        return self._fences.inside or last.isalnum() or last in ",:;([{<"

    def feed(self, text: str, control: bool = False) -> list[Event]:
        """`control` says that the text is one sampled control token."""
        if control:
            self._origins.sampled.append((self._scan.size, self._scan.size + len(text)))
        self._scan.feed(text)
        next(self._reader, None)
        events = self._events.copy()
        self._events.clear()
        return events

    def write(self, text: str) -> list[Event]:
        """Text that we put in the model's mouth. Its markers are real."""
        self._origins.written.append((self._scan.size, self._scan.size + len(text)))
        return self.feed(text)

    def finish(self, cut: bool = False) -> list[Event]:
        """`cut` says that a limit ended the text, and not the model."""
        self._scan.ended, self._cut = True, cut
        return self.feed("")

    def _turn(self) -> Reader[None]:
        family, thought = self._family, self._family.thought
        wanted = markers(
            *((thought.open, thought.close) if thought else ()),
            *self._openers,
            *self._bare_starts,
            *family.answer_open,
            *family.noise,
        )
        if self._bare_starts:
            yield from self._bare_calls()
        while marker := (yield from self._next_marker(wanted, self._answer)):
            while marker:
                marker = yield from self._follow(marker)
        if not self._calls.sent:
            self._answer.flush()

    def _follow(self, marker: str) -> Reader[str]:
        """Act on a marker outside a thought. Returns the next one, if that has been taken too."""
        family, thought, start = self._family, self._family.thought, self._scan.offset - len(marker)
        early = not self._answer.spoken and not self._calls.sent
        framing = marker in (*family.answer_open, *family.noise)
        if self._quotes.inside:
            self._say(self._answer, start)
        elif thought and marker == thought.open and (early or thought.reopens):
            return (yield from self._thought())
        elif marker in self._openers and not self._fences.inside:
            yield from self._block(start)
        elif marker in self._bare_starts and not self._fences.inside and not self._expected.json:
            self._scan.go_to(start)
            yield from self._bare_calls()
            if self._scan.offset == start:
                yield from self._scan.take(marker)
                self._say(self._answer, start)
        elif (
            self._is_nested(marker)
            if framing
            else not (early and thought and marker == thought.close)
        ):
            self._say(self._answer, start)
        return ""

    def _is_nested(self, marker: str) -> bool:
        """An answer's opener inside an answer is text, such as XML with a `<response>` in it, and so is its closer."""
        if marker in self._family.answer_open:
            nested = self._answer.spoken and not self._family.lead and not self.has_calls
            self._nested_answers += nested
        else:
            nested = self._nested_answers > 0
            self._nested_answers -= nested
        return nested

    def _next_marker(self, wanted: Markers, prose: Prose) -> Reader[str]:
        scan = self._scan
        while marker := (
            yield from scan.until(
                wanted, lambda text: self._emit(prose, scan.offset - len(text), text)
            )
        ):
            if self._origins.is_real(marker, scan.offset - len(marker)):
                break
            self._say(prose, scan.offset - len(marker))
        return marker

    def _thought(self) -> Reader[str]:
        """Read a thought. Returns the marker that ended it, if that marker means more."""
        thought, syntax, scan = self._family.thought, self._family.calls, self._scan
        assert thought
        self.in_thought = True
        self._reasoning.separate()
        yield from scan.space()
        # A model may repeat the opener that the prompt wrote.
        yield from scan.take(thought.open)
        enders = (thought.close, self._family.lead, *self._family.answer_open)
        while True:
            marker = yield from self._next_marker(
                markers(*enders, *self._thought_openers), self._reasoning
            )
            if marker not in self._thought_openers or syntax.ends_thought:
                break
            if not (yield from self._drafts(scan.offset - len(marker), thought.close)):
                # Its text is read again, and that must not happen for every opener in it.
                self._thought_openers = ()
        if marker not in ("", thought.close):
            self._events.append(Repair("unended_thought"))
        self.in_thought = not marker and not self._calls.sent
        return "" if marker == thought.close else marker

    def _drafts(self, start: int, closer: str) -> Reader[bool]:
        """Calls inside a thought. Returns False if a broken one ran past the thought's end."""
        scan, calls = self._scan, self._calls
        calls.drafting = True
        try:
            while True:
                unfinished_from: int | None = scan.offset
                yield from self._read_block()
                unfinished_from = None
                yield from scan.space()
                if not (yield from scan.take(*self._openers)):
                    break
            end_the_turn = scan.exhausted and not self._cut
        except Malformed:
            end_the_turn = False
        drafts, calls.drafts, calls.drafting, calls.name = calls.drafts, [], False, None
        if end_the_turn:
            self._events.append(Repair("call_in_thought"))
            for name, arguments in drafts:
                calls.send(name, arguments)
            return True
        broken_at = scan.offset if unfinished_from is None else self._whole_up_to or unfinished_from
        overran = closer in scan.source(broken_at, scan.offset)
        if overran:
            scan.go_to(broken_at)
        self._say(self._reasoning, start)
        return not overran

    def _read_block(self) -> Reader[None]:
        scan, syntax = self._scan, self._family.calls
        reader = CallReader(scan, syntax, self._expected.tools, self._calls)
        self._whole_up_to = None
        yield from self._read_call(reader, syntax.start)
        while syntax.close:
            yield from scan.space()
            if (yield from reader.optional(syntax.close)) or scan.exhausted:
                return
            yield from scan.take(syntax.separator)
            yield from scan.space()
            yield from self._read_call(reader)

    def _read_call(self, reader: CallReader, start: str = "", bare: bool = False) -> Reader[None]:
        scan = self._scan
        self._after_opener, scan.starved = not bare, False
        try:
            # Straight after an opener, a space and a word is prose and not a name.
            if self._family.calls.head.startswith("{name}") and not start:
                yield from scan.take("\n")
            else:
                yield from reader.pattern(f"\n{start}\n")
            if not (yield from reader.read(bare)):
                if self._cut and scan.starved:
                    raise Malformed
                self._events.append(Repair("unclosed_call"))
        finally:
            self._after_opener = False
        self._calls.end()
        self._whole_up_to = scan.offset

    def _block(self, start: int) -> Reader[None]:
        scan, calls = self._scan, self._calls
        after_opener = scan.offset
        try:
            yield from self._read_block()
        except Malformed:
            named, calls.name = calls.name is not None, None
            begun = (
                named
                or self._cut
                or scan.source(after_opener, scan.size if scan.starved else after_opener).strip()
            )
            if scan.starved and begun:
                self._events.append(Repair("cut_call"))
                scan.go_to(scan.size)
                return
            if named:
                self._events.append(Repair("malformed_call"))
            self._say(self._answer, self._whole_up_to or start)
            return
        if (yield from scan.space()):
            self._answer.separate()

    def _bare_calls(self) -> Reader[None]:
        """JSON at the start of a line is a call if it names an offered tool, and else the answer."""
        scan, calls = self._scan, self._calls
        reader = CallReader(scan, self._family.calls, self._expected.tools, calls)
        while (start := scan.offset) >= self._bare_from:
            try:
                yield from self._read_call(reader, bare=True)
            except Malformed:
                named, calls.name = calls.name is not None, None
                if named:
                    self._events.append(Repair("cut_call" if scan.starved else "malformed_call"))
                self._bare_from = scan.offset
                scan.go_to(scan.size if named and scan.starved else start)
                return
            if (yield from scan.space()):
                self._answer.separate()
            yield from scan.take(self._family.calls.separator)

    def _say(self, prose: Prose, start: int) -> None:
        """What has been read since `start` is text after all."""
        self._emit(prose, start, self._scan.source(start, self._scan.offset))

    def _emit(self, prose: Prose, start: int, text: str) -> None:
        if prose is self._answer:
            (self._quotes if self._expected.json else self._fences).feed(text)
        if (in_prompt := len(self._expected.lead) - start) > 0:
            prose.begun = prose.begun or bool(text[:in_prompt].strip())
            prose.spoken = prose.begun
            start, text = start + in_prompt, text[in_prompt:]
        text, strays = self._origins.without_control_tokens(text, start)
        self._events += [Repair("control_token")] * strays
        prose.write(text)
