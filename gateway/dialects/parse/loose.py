"""Calls that lack their opener. Nothing announces them, so only a whole one counts."""

import re
from collections.abc import Callable

from gateway.dialects.parse.call_events import CallEvents
from gateway.dialects.parse.calls import CallReader
from gateway.dialects.parse.expectations import Expectations
from gateway.dialects.parse.scanner import Malformed, Reader, Scanner
from gateway.families.syntax import Calls, Envelope

TAG_NAME = re.compile(r"[\w:｜▁|-]*")
BLANKS = re.compile(r"[ \t]*")
MAX_TAG_NAME = 40
PLAIN_JSON = Calls((), Envelope())


class LooseCalls:
    """Reads calls as drafts, and leaves the text unread where they turn out to be none."""

    def __init__(
        self, scan: Scanner, syntax: Calls, expected: Expectations, calls: CallEvents
    ) -> None:
        self._scan = scan
        self._syntax = syntax
        self._expected = expected
        self._calls = calls
        self._failed_up_to = 0
        """Trying this text again would take quadratic time."""

    def block(self, begins_a_line: bool) -> Reader[bool]:
        """Calls in the family's own form, after which the line holds nothing else."""
        return self._attempt(self._block, "missing_opener", may_stream=begins_a_line)

    def whole_reply(self) -> Reader[bool]:
        """Calls that are all of the answer: JSON, perhaps in some tag, or a list with no opener."""
        return self._attempt(self._whole_reply, "bare_call", may_stream=False)

    def _attempt(
        self, read: Callable[[], Reader[None]], repair: str, may_stream: bool
    ) -> Reader[bool]:
        scan, calls, start = self._scan, self._calls, self._scan.offset
        if start < self._failed_up_to:
            return False
        calls.begin_drafts(may_stream=may_stream)
        scan.starved = False
        try:
            yield from read()
        except Malformed:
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
        yield from skip_spare_closers(scan, self._syntax, calls)
        return True

    def _block(self) -> Reader[None]:
        scan, syntax = self._scan, self._syntax
        if not (yield from scan.sees(syntax.inner_opener)):
            yield from _tag(scan, syntax.tag_prefix)
            yield from scan.space()
        yield from self._call(syntax)
        yield from scan.run(BLANKS)
        follows = yield from scan.sees("\n", "\r", syntax.inner_opener, *syntax.closers)
        if not follows and not scan.exhausted:
            raise Malformed
        self._calls.end()

    def _whole_reply(self) -> Reader[None]:
        scan = self._scan
        while True:
            yield from self._wrapped()
            yield from scan.space()
            if scan.exhausted:
                return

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
            if not (yield from scan.take(",", ";")):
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


def skip_spare_closers(scan: Scanner, syntax: Calls, calls: CallEvents) -> Reader[bool]:
    """After a call, pass white space and closing tags. Returns whether there was any space."""
    spaced = False
    while True:
        spaced = bool((yield from scan.space())) or spaced
        start = scan.offset
        if not (yield from scan.take(*syntax.spare_closers)):
            try:
                yield from _tag(scan, "</")
            except Malformed:
                scan.go_to(start)
                return spaced
        calls.repair("stray_marker")
