"""Whether the end of a Markdown text is inside code."""

import re

FENCE = re.compile(r"`{3,}|^\s*~{3,}")
KEPT = 200


class Fences:
    def __init__(self) -> None:
        self._open = ""
        self._line = ""

    def feed(self, text: str) -> None:
        *ended, line = (self._line + text).split("\n")
        for whole in ended:
            self._open = self._after(_ends_of(whole))
        self._line = _ends_of(line)

    @property
    def inside(self) -> bool:
        in_backticks = self._line.endswith("`") and FENCE.sub("", self._line).count("`") % 2 == 1
        return in_backticks or bool(self._after(self._line))

    def _after(self, line: str) -> str:
        if self._open:
            return "" if line.rstrip().endswith(self._open) else self._open
        fences = FENCE.findall(line)
        return fences[-1].strip() if len(fences) % 2 else ""


def _ends_of(line: str) -> str:
    """Fences are at the ends of a line, and keeping no more keeps the time linear."""
    return line if len(line) <= 2 * KEPT else line[:KEPT] + line[-KEPT:]
