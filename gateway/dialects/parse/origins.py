"""Where a reply's text came from. A marker means more as a control token than when it is spelled out."""

from bisect import bisect_left
from collections.abc import Collection


class Origins:
    def __init__(self, control_tokens: Collection[str]) -> None:
        self._control_tokens = control_tokens
        self.sampled: list[tuple[int, int]] = []
        """The start and end of each control token that the model sampled, in order."""
        self.written: list[tuple[int, int]] = []
        """Those of each text that we put in the model's mouth."""

    def is_real(self, marker: str, start: int) -> bool:
        if not any(token in marker for token in self._control_tokens):
            return True
        index = bisect_left(self.sampled, (start, 0))
        sampled = index < len(self.sampled) and self.sampled[index][0] < start + len(marker)
        return sampled or any(first <= start < last for first, last in self.written)

    def without_control_tokens(self, text: str, start: int) -> tuple[str, int]:
        """The rest of the text, and how many control tokens began in it."""
        if not self.sampled or self.sampled[-1][1] <= start:
            return text, 0
        kept, position, count = [], start, 0
        for index in range(max(bisect_left(self.sampled, (start, 0)) - 1, 0), len(self.sampled)):
            first, last = self.sampled[index]
            if first >= start + len(text):
                break
            if last > start:
                kept.append(text[position - start : max(first - start, 0)])
                position, count = last, count + (first >= start)
        return "".join(kept) + text[position - start :], count
