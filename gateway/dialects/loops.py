"""Notices when a model says the same thing over and over.

Real data repeats too, so outside a thought the limits are far above what people ask for.
"""

from enum import IntEnum

from gateway.chat.errors import Loop

MOST_EQUAL_CALLS = 64
LEAST_REPEATS = 4
LONGEST_PERIOD = 4096
LOOK_EVERY = 128
SAMPLE = 1024
"""The last so many characters are looked for in the text before them."""


class Limit(IntEnum):
    """The most characters of exact repetition that are not yet a loop."""

    THOUGHT = 2048
    DATA_IN_THOUGHT = 8192
    """Code, a table, or anything without a letter."""
    ANSWER = 64 << 10
    """Also for the arguments of a call."""


class EqualCalls:
    """Counts how many times in a row the same call has been written."""

    def __init__(self) -> None:
        self._last: tuple[str, str] | None = None
        self.in_a_row = 0

    def count(self, name: str, arguments: str) -> None:
        self.in_a_row = self.in_a_row + 1 if (name, arguments) == self._last else 1
        self._last = (name, arguments)


class LoopWatch:
    """Owns the end of the text. Its work for each character is constant."""

    def __init__(self) -> None:
        self._backwards = ""
        self._new: list[str] = []
        self._new_size = 0

    def add(self, text: str) -> bool:
        """Returns whether enough has been added to call `sees_loop` again."""
        self._new.append(text)
        self._new_size += len(text)
        return self._new_size >= LOOK_EVERY

    def sees_loop(self, limit: Limit) -> bool:
        # Backwards, since only a forward search is sure to take linear time.
        recent = ("".join(self._new)[::-1] + self._backwards)[: Limit.ANSWER + LONGEST_PERIOD]
        self._backwards, self._new, self._new_size = recent, [], 0
        period = recent.find(recent[:SAMPLE], 1, LONGEST_PERIOD + SAMPLE)
        if period < 0:
            return False
        unit = recent[:period]
        if "|" in unit or not any(map(str.isalpha, unit)):
            limit = max(limit, Limit.DATA_IN_THOUGHT)
        # Wait for one more repeat than the limit, so that data of exactly that size may still end.
        size = max(limit + period, LEAST_REPEATS * period)
        return len(recent) >= size and recent[period:size] == recent[: size - period]


LOOPS = {
    "loop": f"it repeated the same text for over {Limit.ANSWER:,} characters",
    "call_loop": f"it made the same call over {MOST_EQUAL_CALLS} times in a row",
    "thought_loop": "its thought kept repeating itself",
}


def loop_error(kind: str) -> Loop:
    message = (
        f"The model was stopped in a loop: {LOOPS[kind]}. Change the prompt or the sampling "
        "settings. If the repetition is meant, set `stop-loops = false` in the preset."
    )
    return Loop(422, message, code="loop")
