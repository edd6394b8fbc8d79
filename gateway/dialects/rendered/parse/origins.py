"""Where a reply's text came from. A marker that is only spelled out may be text."""

from bisect import bisect_left
from collections.abc import Collection


class Origins:
    """Owns the offsets of the sampled control tokens, and of the texts that we wrote."""

    def __init__(self, control_tokens: Collection[str]) -> None:
        self._control_tokens = control_tokens
        self._sampled: list[tuple[int, int]] = []
        """The start and end of each control token that the model sampled, in order."""
        self._written: list[tuple[int, int]] = []
        """The start and end of each text that we wrote in the model's place."""

    def note_sampled(self, start: int, token: str) -> None:
        self._sampled.append((start, start + len(token)))

    def note_written(self, start: int, text: str) -> None:
        self._written.append((start, start + len(text)))

    def is_real(self, marker: str, start: int) -> bool:
        if not any(token in marker for token in self._control_tokens):
            return True
        index = bisect_left(self._sampled, (start, 0))
        sampled = index < len(self._sampled) and self._sampled[index][0] < start + len(marker)
        return sampled or self.was_written(start)

    def was_written(self, offset: int) -> bool:
        return any(first <= offset < last for first, last in self._written)

    def has_sampled_since(self, offset: int) -> bool:
        return bool(self._sampled) and self._sampled[-1][1] > offset

    def without_control_tokens(self, text: str, start: int) -> tuple[str, int]:
        """The text without its control tokens, and how many of them began in it."""
        kept, position, count = [], start, 0
        for index in range(max(bisect_left(self._sampled, (start, 0)) - 1, 0), len(self._sampled)):
            first, last = self._sampled[index]
            if first >= start + len(text):
                break
            if last > start:
                kept.append(text[position - start : max(first - start, 0)])
                position = last
                if first >= start:
                    count += 1
        return "".join(kept) + text[position - start :], count
