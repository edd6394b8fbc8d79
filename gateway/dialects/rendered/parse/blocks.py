"""Reads calls wherever they stand, and decides what becomes of a broken one."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from gateway.chat.events import Event, Repair
from gateway.dialects.rendered.parse.call_events import CallEvents
from gateway.dialects.rendered.parse.calls import CallReader
from gateway.dialects.rendered.parse.loose import skip_spare_closers
from gateway.dialects.rendered.parse.scanner import Malformed, Reader, Scanner, discard, markers
from gateway.dialects.rendered.parse.writer import TextWriter
from gateway.families.syntax import Family

COMMAS_BEFORE_A_CALL = (",{", ", {", ",\n{")


class BlockReader:
    """Reads calls after an opener in the answer, drafted in a thought, or bare.

    It owns the offsets to go back to when what began as a call turns out to be text.
    """

    def __init__(
        self,
        scan: Scanner,
        family: Family,
        tools: Mapping[str, Any],
        calls: CallEvents,
        text: TextWriter,
        events: list[Event],
    ) -> None:
        self._scan = scan
        self._family = family
        self._syntax = family.calls
        self._tools = tools
        self._calls = calls
        self._text = text
        self._events = events
        self._last_call_end: int | None = None
        """Where this block's last whole call ended."""
        self._bare_failed_up_to = 0
        """Trying this text again as a bare call would take quadratic time."""
        self._in_a_phrase = False
        self._fence_end = 0
        """Where the last code block that was looked through ends."""
        self.after_opener = False
        """A call is being read that an opener announced. Its name may not have come yet."""

    def in_answer(self, start: int, *, in_a_phrase: bool) -> Reader[None]:
        """Read the block whose opener began at `start` and has just been taken."""
        body_start = self._scan.offset
        try:
            self._in_a_phrase = in_a_phrase
            yield from self._block()
        except Malformed:
            self._give_up_block(start, body_start)
        else:
            yield from self._after_calls()
            if self._syntax.bare:
                yield from self._separator()
                yield from self.bare()
        self._in_a_phrase = False

    def is_quoted(self) -> Reader[bool]:
        """Whether a backtick closes the block whose opener has just been taken. If so, take it."""
        body_start = self._scan.offset
        self._calls.begin_drafts()
        closing = ""
        with suppress(Malformed):
            yield from self._block()
            closing = yield from self._scan.take("`")
        self._calls.take_drafts()
        if not closing:
            self._scan.go_to(body_start)
        return bool(closing)

    def is_in_fence(self, mark: str) -> Reader[bool]:
        """Whether the opener that has just been taken begins an example. It takes nothing.

        Whole calls are no example if the code block that seems to hold them is never closed.
        """
        scan, body_start = self._scan, self._scan.offset
        if body_start < self._fence_end:
            return True
        self._calls.begin_drafts()
        is_example = (yield from self._adjacent_blocks()) is not None
        wanted = markers(mark, *self._syntax.open)
        while not is_example and (found := (yield from scan.until(wanted, discard))):
            is_example = found == mark
            if not is_example:
                yield from self._adjacent_blocks()  # A mark inside a call's value closes nothing.
        self._calls.take_drafts()
        if is_example := is_example or scan.cut:
            self._fence_end = scan.offset - len(self._syntax.open[0])
        scan.go_to(body_start)
        return is_example

    def in_thought(self, start: int, closer: str) -> Reader[bool]:
        """Read blocks inside a thought. They are calls if they end the turn, and else reasoning.

        Returns False if a broken one ran past the thought's `closer`, and must be read again.
        """
        scan = self._scan
        self._calls.begin_drafts()
        broken_at = yield from self._adjacent_blocks()
        was_named = self._calls.name in self._tools
        drafts = self._calls.take_drafts()

        self._calls.left_open = broken_at is not None and scan.starved and was_named
        ends_the_turn = broken_at is None and scan.exhausted and not scan.cut
        if ends_the_turn:
            self._events.append(Repair("call_in_thought"))
            for name, arguments in drafts:
                self._calls.send(name, arguments)
            return True

        stayed_inside = True
        if broken_at is not None and closer in scan.source(broken_at, scan.offset):
            scan.go_to(broken_at)
            stayed_inside = self._calls.left_open = False
        self._text.write_since(self._text.reasoning, start)
        return stayed_inside

    def bare(self) -> Reader[None]:
        """Take JSON as calls for as long as it names an offered tool. Other text is left unread."""
        scan = self._scan
        reader = self._call_reader()
        while scan.offset >= self._bare_failed_up_to:
            start = scan.offset
            try:
                yield from self._call(reader, bare=True)
            except Malformed:
                self._give_up_bare_call(start)
                return
            yield from self._after_calls()
            yield from self._separator()

    def _separator(self) -> Reader[None]:
        if (yield from self._scan.sees(self._syntax.separator, *COMMAS_BEFORE_A_CALL)):
            yield from self._scan.take(self._syntax.separator, ",")
            yield from self._scan.space()

    def _adjacent_blocks(self) -> Reader[int | None]:
        """Read blocks until something else follows. Returns where one broke, if any did."""
        scan = self._scan
        while True:
            body_start = scan.offset
            try:
                yield from self._block()
            except Malformed:
                return self._last_call_end or body_start
            yield from scan.space()
            if not (yield from scan.take(*self._syntax.open)):
                return None

    def _block(self) -> Reader[None]:
        scan, syntax = self._scan, self._syntax
        reader = self._call_reader()
        self._last_call_end = None
        yield from self._doubled_openers()
        yield from self._call(reader, start=syntax.start)
        if not syntax.close:
            return
        while True:
            yield from scan.space()
            closed = yield from reader.optional(syntax.close)
            if closed or scan.exhausted:
                return
            yield from scan.take(syntax.separator)
            yield from scan.space()
            yield from self._call(reader)

    def _doubled_openers(self) -> Reader[None]:
        scan = self._scan
        self.after_opener = True
        while True:
            start = scan.offset
            yield from scan.space()
            if not (yield from scan.take(*self._syntax.open)):
                scan.go_to(start)
                return
            self._events.append(Repair("stray_marker"))

    def _call(self, reader: CallReader, *, start: str = "", bare: bool = False) -> Reader[None]:
        scan = self._scan
        scan.starved = False
        self.after_opener = not bare
        try:
            if self._syntax.name_comes_first:
                # Straight after an opener, a space and a word is prose and not a name.
                yield from scan.take("\n")
            else:
                yield from reader.pattern(f"\n{start}\n")
            closed = yield from reader.read(bare)
        finally:
            self.after_opener = False
        if self._in_a_phrase and self._calls.name not in self._tools:
            raise Malformed  # It is an example, and would be lost if it were dropped as a call.
        if not closed:
            if scan.cut and scan.starved:
                raise Malformed
            self._events.append(Repair("unclosed_call"))
        self._calls.end()
        self._last_call_end = scan.offset

    def _give_up_block(self, start: int, body_start: int) -> None:
        """A call that the text ended in is dropped. Any other broken block is shown as text."""
        scan = self._scan
        names_a_tool = self._calls.name in self._tools
        had_name = self._calls.abandon()
        if scan.starved and (names_a_tool or not self._in_a_phrase):
            self._calls.left_open = True
            if scan.cut or scan.source(body_start, scan.size).strip():
                self._drop_cut_call()
                return
        if had_name:
            self._events.append(Repair("malformed_call"))
        self._text.write_since(self._text.answer, self._last_call_end or start)

    def _give_up_bare_call(self, start: int) -> None:
        scan = self._scan
        had_name = self._calls.abandon()
        self._bare_failed_up_to = scan.offset
        if had_name and scan.starved:
            self._calls.left_open = True
            self._drop_cut_call()
            return
        if had_name:
            self._events.append(Repair("malformed_call"))
        scan.go_to(start)

    def _drop_cut_call(self) -> None:
        self._events.append(Repair("cut_call"))
        self._scan.go_to(self._scan.size)

    def _after_calls(self) -> Reader[None]:
        if (yield from skip_spare_closers(self._scan, self._family, self._calls)):
            self._text.answer.separate()

    def _call_reader(self) -> CallReader:
        return CallReader(self._scan, self._syntax, self._tools, self._calls)
