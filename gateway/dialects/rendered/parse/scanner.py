"""Reading text that is still arriving.

A reader is a generator that yields when it needs more text. It decides nothing until the text
settles the question, so the result does not depend on how the text was cut.
"""

import io
import re
from collections.abc import Callable, Generator
from functools import lru_cache
from typing import TypeVar

T = TypeVar("T")
Reader = Generator[None, None, T]
Sink = Callable[[str], object]
SPACE = re.compile(r"\s*")


class Malformed(Exception):
    """The text is not what the syntax allows here."""


def discard(text: str) -> None:
    """The sink for text that is not needed."""


class Markers:
    """A set of texts to look for, prepared for a stream that may stop inside one."""

    def __init__(self, texts: tuple[str, ...]) -> None:
        texts = tuple(sorted(filter(None, texts), key=len, reverse=True))
        self.whole = re.compile("|".join(map(re.escape, texts)) or "(?!)")
        self.beginnings = {text[:size] for text in texts for size in range(len(text))}
        self.longest = max(map(len, texts), default=0)
        self._first = re.compile("|".join({re.escape(text[0]) for text in texts}) or "(?!)")

    def unsettled(self, text: str, start: int) -> int:
        """Where the end of `text` could still grow into a marker, or else its length."""
        start = max(start, len(text) - self.longest)
        while found := self._first.search(text, start):
            if text[found.start() :] in self.beginnings:
                return found.start()
            start = found.end()
        return len(text)


@lru_cache(maxsize=1024)
def markers(*texts: str) -> Markers:
    return Markers(texts)


class Scanner:
    """Owns the reply's text and the position in it. Readers may go back to any offset."""

    def __init__(self) -> None:
        self.ended = False
        self.cut = False
        """A limit ended the text, and not the model."""
        self.starved = False
        """A reader wanted more after the end."""
        self.size = 0
        self._all = io.StringIO(newline="")
        self._text = ""
        self._position = 0

    def feed(self, text: str) -> None:
        self._all.write(text)
        self.size += len(text)
        self._text = self._text[self._position :] + text
        self._position = 0

    def end(self, *, cut: bool = False) -> None:
        self.ended = True
        self.cut = cut

    @property
    def offset(self) -> int:
        return self.size - len(self._text) + self._position

    def source(self, start: int, end: int) -> str:
        self._all.seek(start)
        text = self._all.read(end - start)
        self._all.seek(self.size)
        return text

    def go_to(self, offset: int) -> None:
        self._position += offset - self.offset
        if self._position < 0:
            self._text, self._position = self.source(offset, self.size), 0

    def until(self, wanted: Markers, sink: Sink) -> Reader[str]:
        """Pass text to `sink` up to a marker, and take that. At the text's end it is empty."""
        while True:
            text, start = self._text, self._position
            settled = len(text) if self.ended else wanted.unsettled(text, start)
            found = wanted.whole.search(text, start)
            if found and found.start() >= settled:
                found = None
            self._position = found.start() if found else settled
            if self._position > start:
                sink(text[start : self._position])
            if found:
                self._position = found.end()
                return found[0]
            if self.ended:
                self.starved = True
                return ""
            yield

    def take(self, *texts: str) -> Reader[str]:
        """Take the longest of `texts` that comes next, if any does."""
        wanted = markers(*texts)
        while self._text[self._position : self._position + wanted.longest] in wanted.beginnings:
            if self.ended:
                self.starved = self.starved or not wanted.whole.match(self._text, self._position)
                break
            yield
        if found := wanted.whole.match(self._text, self._position):
            self._position = found.end()
            return found[0]
        return ""

    def sees(self, *texts: str) -> Reader[str]:
        found = yield from self.take(*texts)
        self._position -= len(found)
        return found

    def need(self, *texts: str) -> Reader[str]:
        if not (found := (yield from self.take(*texts))):
            raise Malformed
        return found

    def run(self, characters: re.Pattern[str], limit: int | None = None) -> Reader[str]:
        """Take characters while they match. `characters` has the form `[class]*`."""
        parts, stop = [], None if limit is None else self.offset + limit
        while True:
            end = len(self._text) if stop is None else self._position + stop - self.offset
            found = characters.match(self._text, self._position, end)
            assert found
            parts.append(found[0])
            self._position = found.end()
            if self._position < len(self._text) or self.offset == stop:
                return "".join(parts)
            if self.ended:
                self.starved = True
                return "".join(parts)
            yield

    def space(self) -> Reader[str]:
        return self.run(SPACE)

    def only_space_is_left(self) -> Reader[bool]:
        """Whether the model ends its turn here. The position does not move."""
        start = self.offset
        yield from self.space()
        is_last = self.exhausted and not self.cut
        self.go_to(start)
        return is_last

    @property
    def exhausted(self) -> bool:
        return self.ended and self._position == len(self._text)
