"""Calls that lack their opener. Nothing announces them, so only a whole one counts."""

import re
from collections.abc import Callable

from gateway.dialects.rendered.parse.call_events import CallEvents
from gateway.dialects.rendered.parse.calls import CallReader
from gateway.dialects.rendered.parse.expectations import Expectations
from gateway.dialects.rendered.parse.fences import Fences
from gateway.dialects.rendered.parse.scanner import Malformed, Reader, Scanner
from gateway.families.syntax import Calls, Envelope, Family

TAG_NAME = re.compile(r"[\w:｜▁|-]*")
BLANKS = re.compile(r"[ \t]*")
MAX_TAG_NAME = 40
PLAIN_JSON = Calls((), Envelope())


class LooseCalls:
    """Reads calls as drafts, and leaves the text unread where they turn out to be none."""

    def __init__(
        self, scan: Scanner, family: Family, expected: Expectations, calls: CallEvents
    ) -> None:
        self._scan = scan
        self._family = family
        self._syntax = family.calls
        self._expected = expected
        self._calls = calls
        self._failed_up_to = 0
        """Trying this text again would take quadratic time."""

    def block(self, before: Fences) -> Reader[bool]:
        """Calls in the family's own form, after which the line holds nothing else."""
        read = self._last_blocks if before.in_a_phrase else self._block
        begins_a_line = before.at_line_start
        return self._attempt(
            read, "missing_opener", may_stream=begins_a_line, may_be_open=begins_a_line
        )

    def whole_reply(self) -> Reader[bool]:
        """Calls that are all of the answer: JSON, perhaps in some tag, or a list with no opener."""
        return self._attempt(self._whole_reply, "bare_call", may_stream=False, may_be_open=True)

    def _attempt(
        self, read: Callable[[], Reader[None]], repair: str, *, may_stream: bool, may_be_open: bool
    ) -> Reader[bool]:
        """With `may_be_open`, a call that the text ends in is surely one, and may be continued."""
        scan, calls, start = self._scan, self._calls, self._scan.offset
        if start < self._failed_up_to:
            return False
        calls.begin_drafts(may_stream=may_stream)
        scan.starved = False
        try:
            yield from read()
        except Malformed:
            calls.left_open = scan.starved and calls.is_open and may_be_open
            was_cut = scan.cut and scan.starved and calls.name in self._expected.allowed
            self._failed_up_to = scan.offset if calls.name else start
            calls.take_drafts()
            if was_cut:
                calls.repair("cut_call")
            scan.go_to(scan.size if was_cut else start)
            return was_cut
        calls.repair(repair)
        for name, arguments in calls.take_drafts():
            calls.send(name, arguments)
        yield from skip_spare_closers(scan, self._family, calls)
        return True

    def _block(self) -> Reader[None]:
        scan, syntax = self._scan, self._syntax
        if not (yield from scan.sees(syntax.inner_opener)):
            yield from _tag(scan, syntax.tag_prefix)
            yield from scan.space()
        yield from self._call(syntax)
        self._calls.note_whole()
        yield from scan.run(BLANKS)
        end = scan.offset
        follows = yield from scan.sees("\n", "\r", syntax.inner_opener, *syntax.closers)
        if not follows and not scan.exhausted:
            raise Malformed
        yield from self._closers()
        if (yield from scan.sees("`")) and not scan.source(end, scan.offset).endswith("\n"):
            raise Malformed  # It ends an example that began on an earlier line.
        scan.go_to(end)
        self._calls.end()

    def _closers(self) -> Reader[None]:
        yield from self._scan.space()
        while (yield from self._scan.take(*self._syntax.closers)):
            yield from self._scan.space()

    def _last_blocks(self) -> Reader[None]:
        while True:
            yield from self._block()
            end = self._scan.offset
            yield from self._closers()
            if (yield from self._is_over()) or (yield from self._scan.sees(*self._syntax.open)):
                self._scan.go_to(end)
                return

    def _whole_reply(self) -> Reader[None]:
        while True:
            yield from self._wrapped()
            yield from self._scan.space()
            if (yield from self._is_over()):
                return

    def _is_over(self) -> Reader[bool]:
        return bool((yield from self._scan.sees(*self._family.ends))) or self._scan.exhausted

    def _wrapped(self) -> Reader[None]:
        scan, syntax = self._scan, self._syntax
        name = (yield from _tag(scan, "<")) if (yield from scan.sees("<")) else None
        yield from scan.space()
        is_list = yield from scan.take("[")
        while True:
            yield from scan.space()
            is_json = (yield from scan.sees("{")) or not is_list or syntax.start != "["
            yield from self._call(PLAIN_JSON if is_json else syntax)
            self._calls.end()
            yield from scan.space()
            if not ((yield from scan.take(",", ";")) or (yield from scan.sees("{"))):
                break
        if is_list:
            yield from scan.need("]")
        yield from scan.space()
        yield from scan.take(f"</{name}>", *syntax.closers)

    def _call(self, syntax: Calls) -> Reader[None]:
        offered = {name: self._expected.tools[name] for name in self._expected.allowed}
        closed = yield from CallReader(self._scan, syntax, offered, self._calls).read(bare=True)
        if not closed and (self._scan.cut or not self._scan.exhausted):
            raise Malformed


def _tag(scan: Scanner, prefix: str) -> Reader[str]:
    yield from scan.need(prefix)
    name = yield from scan.run(TAG_NAME, MAX_TAG_NAME)
    yield from scan.need(">")
    return name


def skip_spare_closers(scan: Scanner, family: Family, calls: CallEvents) -> Reader[bool]:
    """After a call, pass white space and closing tags. Returns whether there was any space."""
    spaced = False
    while True:
        spaced = bool((yield from scan.space())) or spaced
        start = scan.offset
        if (yield from scan.sees(*family.ends)):
            return spaced
        if not (yield from scan.take(*family.calls.spare_closers)):
            try:
                yield from _tag(scan, "</")
            except Malformed:
                scan.go_to(start)
                return spaced
        calls.repair("stray_marker")
