"""Whether the end of a Markdown text is inside code or a quotation."""

import re
from typing import NamedTuple

FENCE = re.compile(r"`{3,}")
OPENS_A_LINE = re.compile(r"[\s>*\d.-]*(`{3,})([^`]*)|\s*(~{3,})([\w\s]*)")
LANGUAGE = re.compile(r"[\w+#-]*\s*")
NESTS = ("markdown", "md")
"""In these languages, models nest a code block without making the outer fence longer."""
ENDS_A_SENTENCE = ".!?。！？"
LEADS_ON = ":：>`)）"
MARK = re.compile(r"""[`"'“‘]""")
BEFORE_A_QUOTE = re.compile(r"[\s(\[{=,:]?")
AFTER_A_WORD = re.compile(r"[A-Za-z0-9]`")
CODE_INDENT = 4
KEPT = 200


class OpenMarks:
    """Owns the backtick and the quotation marks that are open on one line."""

    def __init__(self) -> None:
        self.backtick = False
        self.quotes: set[str] = set()
        self._backticks_in_a_row = 0

    def feed(self, text: str, before: str) -> None:
        for found in MARK.finditer(text):
            mark, at = found[0], found.start()
            previous = text[at - 1] if at else before
            if mark == "`":
                self._see_backtick(previous)
            elif mark in "\"'" and mark in self.quotes:
                self.quotes.remove(mark)
            elif BEFORE_A_QUOTE.fullmatch(previous):
                self.quotes.add(mark)
            else:
                self.quotes.discard(mark)

    def _see_backtick(self, previous: str) -> None:
        self._backticks_in_a_row = self._backticks_in_a_row + 1 if previous == "`" else 1
        is_a_fence = self._backticks_in_a_row >= 3
        if not is_a_fence:
            self.backtick = not self.backtick


class Fence(NamedTuple):
    mark: str
    language: str


class Fences:
    def __init__(self) -> None:
        self._open: tuple[Fence, ...] = ()
        self._line = ""
        self._marks = OpenMarks()

    def feed(self, text: str) -> None:
        *ended, rest = text.split("\n")
        for end_of_line in ended:
            self._open = self._after(_ends_of(self._line + end_of_line))
            self._line = ""
        if ended:
            self._marks = OpenMarks()
        self._marks.feed(rest, before=self._line[-1:])
        self._line = _ends_of(self._line + rest)

    def forget_fence(self) -> None:
        """What looked like the start of a code block has turned out to be none."""
        self._open, self._line = (), ""

    @property
    def mark(self) -> str:
        """The backticks or tildes that would close the open code block. Empty outside one."""
        fences = self._after(self._line)
        return fences[-1].mark if fences else ""

    @property
    def inside(self) -> bool:
        return self.after_backtick or bool(self.mark)

    @property
    def in_backticks(self) -> bool:
        """A backtick is open on this line, though it may be a stray one."""
        return self._marks.backtick

    @property
    def in_marks(self) -> bool:
        """A backtick or a quotation mark is open on this line."""
        return self.in_backticks or bool(self._marks.quotes)

    @property
    def after_backtick(self) -> bool:
        """Straight after an opening backtick. One that follows a word always closes."""
        is_open = self._line.endswith("`") and self.in_backticks
        return is_open and not AFTER_A_WORD.match(self._line[-2:])

    @property
    def after_quote(self) -> bool:
        """Straight after an opening backtick or quotation mark."""
        return self.after_backtick or self._line[-1:] in self._marks.quotes

    @property
    def last_character(self) -> str:
        return self._line[-1:]

    @property
    def quoting(self) -> bool:
        return self.inside or self.in_backticks or self.after_quote

    @property
    def at_line_start(self) -> bool:
        return not self._line.strip()

    @property
    def in_indented_code(self) -> bool:
        return self.at_line_start and len(self._line.expandtabs(CODE_INDENT)) >= CODE_INDENT

    @property
    def mid_sentence(self) -> bool:
        """After a word and a space, where a marker is spoken of rather than used."""
        return self._line.endswith((" ", "(")) and not self.after_a_sentence

    @property
    def after_a_sentence(self) -> bool:
        """At the end of a sentence, or at the start of a line."""
        return self._last_sign in ENDS_A_SENTENCE

    @property
    def in_a_phrase(self) -> bool:
        """Nothing has ended the words so far, or announced a call. Some scripts have no spaces."""
        return self._last_sign not in ENDS_A_SENTENCE + LEADS_ON

    @property
    def _last_sign(self) -> str:
        """The last character that is not a space, or nothing at the start of a line."""
        return self._line.rstrip()[-1:]

    def _after(self, line: str) -> tuple[Fence, ...]:
        if self._open and line.rstrip().endswith(self._open[-1].mark):
            return self._open[:-1]
        if self._open and self._open[-1].language not in NESTS:
            return self._open
        fence = _opened_by(line)
        if fence and (fence.language or not self._open):
            return (*self._open[:1], fence)
        return self._open


def _opened_by(line: str) -> Fence | None:
    """Models also open a fence at the end of a sentence. In the middle of one they speak of it."""
    if found := OPENS_A_LINE.fullmatch(line):
        return Fence(found[1] or found[3], (found[2] or found[4] or "").strip())
    marks, rest = FENCE.findall(line), FENCE.split(line)[-1]
    return Fence(marks[-1], rest.strip()) if len(marks) % 2 and LANGUAGE.fullmatch(rest) else None


def _ends_of(line: str) -> str:
    """Fences are at the ends of a line, and keeping no more keeps the time linear."""
    return line if len(line) <= 2 * KEPT else line[:KEPT] + line[-KEPT:]
