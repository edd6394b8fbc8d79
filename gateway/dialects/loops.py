"""Notices when a model says the same thing over and over."""

from enum import IntEnum

LEAST_REPEATS = 4
LONGEST_PERIOD = 4096
LOOK_EVERY = 128
SAMPLE = 1024
"""Characters. The last so many are looked for in the text before them."""
KEPT = LEAST_REPEATS * LONGEST_PERIOD


class Span(IntEnum):
    """How many characters of exact repetition make a loop."""

    THOUGHT = 2048
    PROSE = 4096
    DATA = 8192
    """Code, a call, JSON, a table, a log, or anything without a letter."""


class LoopWatch:
    """Owns the end of the text. Its work for each character is constant."""

    def __init__(self) -> None:
        self._backwards = ""
        self._new: list[str] = []
        self._new_size = 0

    def hear(self, text: str) -> bool:
        """Returns whether it is time to look."""
        self._new.append(text)
        self._new_size += len(text)
        return self._new_size >= LOOK_EVERY

    def sees_loop(self, span: Span) -> bool:
        # Backwards, since only a forward search is sure to take linear time.
        recent = self._backwards = ("".join(self._new)[::-1] + self._backwards)[:KEPT]
        self._new, self._new_size = [], 0
        period = recent.find(recent[:SAMPLE], 1, LONGEST_PERIOD + SAMPLE)
        if period < 0:
            return False
        unit = recent[:period]
        is_a_log = "\n" in unit and any(map(str.isdigit, unit)) and span is Span.PROSE
        if is_a_log or "|" in unit or not any(map(str.isalpha, unit)):
            span = Span.DATA
        size = max(span, LEAST_REPEATS * period)
        return len(recent) >= size and recent[period:size] == recent[: size - period]
