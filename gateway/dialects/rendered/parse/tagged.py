"""Finds the end of an argument that stands between tags, and may hold any of those tags itself.

Such formats have no escapes. The strict reading comes first: a value ends at a closing tag that is
followed by the next argument or by the end of the call. A closing tag is taken to be missing only
if the whole turn has none that could end the value.
"""

from collections.abc import Callable, Collection

from gateway.dialects.rendered.parse.scanner import (
    Malformed,
    Reader,
    Scanner,
    Sink,
    discard,
    markers,
)
from gateway.families.syntax import Calls, Tags, first_text

ReadPattern = Callable[[str], Reader[dict[str, str]]]


class TaggedValues:
    """Reads the values of one block of calls. It owns what looking ahead has found."""

    def __init__(
        self, scan: Scanner, syntax: Calls, tags: Tags, tools: Collection[str], pattern: ReadPattern
    ) -> None:
        self._scan = scan
        self._syntax = syntax
        self._tags = tags
        self._tools = tools
        self._pattern = pattern
        self._key_start = first_text(tags.open)
        self._tail = first_text(syntax.tail)
        self._next_closer = 0
        """The offset of the last real closing tag that a look ahead found."""
        self._has_no_closer = False
        self._examples_end = 0
        """Closing tags before this offset belong to calls that the value quotes."""

    def read(self, sink: Sink, is_new_key: Callable[[str], bool]) -> Reader[bool]:
        """Pass a value to `sink`, and say whether it had its closing tag."""
        scan, tags = self._scan, self._tags
        yield from scan.take(tags.padding)
        ends = (tags.close, self._key_start, self._tail)
        call_starts = self._syntax.starts
        stops = markers(*ends, *(tags.padding + text for text in ends), *call_starts)
        quotes_a_call, quoted_keys = False, 0
        while stop := (yield from scan.until(stops, sink)):
            end, tag = scan.offset, stop.removeprefix(tags.padding)
            start = end - len(tag)
            if tag in call_starts:
                quotes_a_call = True
            elif tag == tags.close and (yield from self._call_goes_on()):
                if not (quoted_keys and (yield from self._closes_an_example())):
                    return True
                quoted_keys -= 1
            elif (yield from self._ends_unclosed(tag, start, is_new_key)):
                scan.go_to(end if tag == tags.close else start)
                return False
            elif tag == self._key_start and quotes_a_call:
                quoted_keys += 1
            scan.go_to(end)
            sink(stop)
        raise Malformed

    def _call_goes_on(self) -> Reader[bool]:
        """Whether the next argument, or the end of the call, follows. It takes nothing."""
        scan, syntax, start = self._scan, self._syntax, self._scan.offset
        yield from scan.space()
        if (yield from scan.take(self._tail)):
            yield from scan.space()
            follower = yield from scan.sees(syntax.close, *syntax.starts)
            goes_on = bool(follower) or scan.exhausted or not syntax.close
        else:
            goes_on = (yield from self._key()) is not None
        scan.go_to(start)
        return goes_on

    def _key(self) -> Reader[str | None]:
        try:
            return (yield from self._pattern(self._tags.open))["key"]
        except Malformed:
            return None

    def _closes_an_example(self) -> Reader[bool]:
        """Whether the turn has a closing tag to spare further on, which is then the value's own."""
        scan, open_keys = self._scan, 0
        start = scan.offset
        wanted = markers(self._key_start, self._tags.close)
        while start >= self._examples_end and (tag := (yield from scan.until(wanted, discard))):
            if tag == self._key_start:
                open_keys += 1
            elif (yield from self._call_goes_on()):
                open_keys -= 1
                if open_keys < 0:
                    self._examples_end = scan.offset
        scan.go_to(start)
        return start < self._examples_end

    def _ends_unclosed(
        self, tag: str, start: int, is_new_key: Callable[[str], bool]
    ) -> Reader[bool]:
        """Whether a call that the strict reading cannot read has its value end at this tag."""
        scan = self._scan
        if start < self._next_closer:
            return False
        if tag == self._tags.close:
            yield from scan.space()
            may_end = bool((yield from scan.sees(self._tail, self._syntax.close)))
        elif tag == self._tail:
            scan.go_to(start)
            may_end = yield from self._ends_call()
        else:
            scan.go_to(start)
            may_end = (key := (yield from self._key())) is not None and is_new_key(key)
        scan.go_to(start + len(tag))
        return may_end and not (yield from self._has_closer_ahead())

    def _has_closer_ahead(self) -> Reader[bool]:
        scan = self._scan
        while not self._has_no_closer and (
            yield from scan.until(markers(self._tags.close), discard)
        ):
            if (yield from self._call_goes_on()):
                self._next_closer = scan.offset - len(self._tags.close)
                return True
        self._has_no_closer = True
        return scan.cut  # The token limit may have cut the closing tag off.

    def _ends_call(self) -> Reader[bool]:
        """Whether the closers here are followed by the end of the turn, or by another call."""
        scan, syntax = self._scan, self._syntax
        for closer in syntax.closers:
            yield from scan.take(closer)
            yield from scan.space()
        if (yield from scan.only_space_is_left()):
            return True
        if not ((yield from scan.take(*syntax.open)) or syntax.inner_opener):
            return False
        try:
            return (yield from self._pattern(f"\n{syntax.head}"))["name"] in self._tools
        except Malformed:
            return False
