"""Whether the end of a Markdown text is inside code or a quotation."""

import re

FENCE = re.compile(r"`{3,}|^\s*~{3,}")
OPENS_A_QUOTE = re.compile(r"""(?:^|[\s(\[{=,:])["'“‘]$""")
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
        return self.after_backtick or bool(self._after(self._line))

    @property
    def in_backticks(self) -> bool:
        """Anywhere after one that is still open on this line, which may be a stray one."""
        return FENCE.sub("", self._line).count("`") % 2 == 1

    @property
    def after_backtick(self) -> bool:
        return self._line.endswith("`") and self.in_backticks

    @property
    def after_quote(self) -> bool:
        """Straight after an opening backtick or quotation mark."""
        return self.after_backtick or OPENS_A_QUOTE.search(self._line[-2:]) is not None

    @property
    def at_line_start(self) -> bool:
        return not self._line.strip()

    @property
    def mid_sentence(self) -> bool:
        """After a word and a space, where a marker is spoken of rather than used."""
        return self._line.endswith((" ", "(")) and not self.at_line_start

    def _after(self, line: str) -> str:
        if self._open:
            return "" if line.rstrip().endswith(self._open) else self._open
        fences = FENCE.findall(line)
        return fences[-1].strip() if len(fences) % 2 else ""


def _ends_of(line: str) -> str:
    """Fences are at the ends of a line, and keeping no more keeps the time linear."""
    return line if len(line) <= 2 * KEPT else line[:KEPT] + line[-KEPT:]
