"""A prompt as the cache sees it, and the marks by which its beginnings are recognised."""

import zlib
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

BLOCK = 256
"""Characters from one regular mark to the next."""


class Mark(NamedTuple):
    """The beginning of a text. It does not hold the text."""

    length: int
    checksum: int


@dataclass(frozen=True)
class Prompt:
    text: str
    """Each image stands in it as a text that differs from image to image."""
    for_worker: Callable[[int, str], Any]
    """Its first so many characters and then a suffix, in the form that /completion takes."""
    stable: int
    """How much of it the conversation's next turn will repeat."""
    partings: tuple[int, ...] = ()
    """Where other prompts are likely to part from it, in order."""
    asked: int = 0
    """The end of the last user message. A prompt that has this much continues the conversation."""
    is_first_turn: bool = True
    """The model has not spoken in it."""

    @property
    def whole(self) -> Any:
        return self.for_worker(len(self.text), "")

    def beginning(self, length: int) -> "Prompt":
        partings = tuple(place for place in self.partings if place < length)
        return Prompt(self.text[:length], self.for_worker, length, partings)

    def mark(self, length: int) -> Mark:
        block = length // BLOCK
        rest = self.text[block * BLOCK : length].encode(errors="replace")
        return Mark(length, zlib.crc32(rest, self._checksums[block]))

    def has(self, mark: Mark) -> bool:
        return mark.length <= len(self.text) and self.mark(mark.length) == mark

    def reach(self, marks: Sequence[Mark]) -> int:
        """The longest of these that it begins with. They are of one text, shortest first."""
        count = bisect_left(marks, True, key=lambda mark: not self.has(mark))
        return marks[count - 1].length if count else 0

    @cached_property
    def regular_marks(self) -> tuple[Mark, ...]:
        """Up to the stable end, which is the last."""
        blocks = range(1, (self.stable - 1) // BLOCK + 1)
        marks = (Mark(block * BLOCK, self._checksums[block]) for block in blocks)
        return (*marks, self.mark(self.stable))

    @cached_property
    def _checksums(self) -> list[int]:
        checksums = [0]
        for start in range(0, len(self.text), BLOCK):
            block = self.text[start : start + BLOCK].encode(errors="replace")
            checksums.append(zlib.crc32(block, checksums[-1]))
        return checksums
