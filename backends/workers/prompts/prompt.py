"""A prompt as the cache sees it, and the marks by which its beginnings are recognised."""

import os
import zlib
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

BLOCK = 256
"""Characters from one regular mark to the next."""


class Mark(NamedTuple):
    """The beginning of a text, without the text itself."""

    length: int
    checksum: int


@dataclass(frozen=True)
class SlotPrompt:
    text: str
    """Each image is represented by a checksum of its data."""
    for_worker: Callable[[int, str], Any] | None
    """The first so many characters and then a suffix, in the form that /completion takes.

    None if `text` only identifies the prompt, which then cannot be sent in parts.
    """
    stable: int
    """The end, less an opened thought, which a later prompt may leave out."""
    asked: int
    """The end of the last user message. A prompt that has this much continues the conversation."""
    boundaries: tuple[int, ...] = ()
    """Offsets of the message boundaries at which to make checkpoints, in order."""
    is_first_turn: bool = True
    owner: str = ""
    """A state is reused only by prompts with the same owner."""
    is_private: bool = False
    """Other owners use the same worker."""
    slot: int | None = None
    """The slot that the client asked for."""
    may_reuse: bool = True

    def mark(self, length: int) -> Mark:
        block = length // BLOCK
        rest = self.text[block * BLOCK : length].encode(errors="replace")
        return Mark(length, zlib.crc32(rest, self._checksums[block]))

    def has(self, mark: Mark) -> bool:
        return mark.length <= len(self.text) and self.mark(mark.length) == mark

    def reach(self, marks: Sequence[Mark]) -> int:
        """The length of the longest mark that it has. The marks are of one text, shortest first."""
        count = bisect_left(marks, True, key=lambda mark: not self.has(mark))
        return marks[count - 1].length if count else 0

    def shared_with(self, other: "SlotPrompt") -> int:
        """The length of the beginning that both have. Another owner's prompt shares nothing."""
        if other.owner != self.owner:
            return 0
        start = self.reach(other.regular_marks)
        blocks = [prompt.text[start : start + BLOCK] for prompt in (self, other)]
        return start + len(os.path.commonprefix(blocks))  # noqa: RUF071

    @cached_property
    def regular_marks(self) -> tuple[Mark, ...]:
        blocks = range(1, len(self.text) // BLOCK + 1)
        return tuple(Mark(block * BLOCK, self._checksums[block]) for block in blocks)

    @cached_property
    def _checksums(self) -> list[int]:
        checksums = [0]
        for start in range(0, len(self.text), BLOCK):
            block = self.text[start : start + BLOCK].encode(errors="replace")
            checksums.append(zlib.crc32(block, checksums[-1]))
        return checksums
