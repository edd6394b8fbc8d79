"""Reads a JSON, Python or Gemma literal and writes it as JSON while it arrives.

Strings and numbers keep their text.
"""

import json
import re

import msgspec

from gateway.chat.surrogates import without_lone_surrogates
from gateway.dialects.rendered.parse.scanner import Malformed, Reader, Scanner, Sink, markers
from gateway.families.syntax import GEMMA_QUOTE

MAX_DEPTH = 100
QUOTES = {"json": ('"', "'"), "python": ('"', "'"), "gemma": (GEMMA_QUOTE, '"')}
WORDS = {
    "true": "true",
    "false": "false",
    "null": "null",
    "True": "true",
    "False": "false",
    "None": "null",
}
NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?")
WORD_RUN = re.compile(r"[\w.+-]*")
KEY_RUN = re.compile(r"[^:=,(){}\[\]\n]*")
HEX_RUN = re.compile(r"[0-9a-fA-F]*")
HEX_DIGITS = {"u": 4, "x": 2, "U": 8}


def escape(text: str) -> str:
    """The text as it stands between JSON's quotes."""
    return msgspec.json.encode(text)[1:-1].decode()


class LiteralReader:
    def __init__(self, scan: Scanner, notation: str = "json", tail: str = "") -> None:
        """`tail` ends the call. Where it also ends the text, it ends a Gemma string left open."""
        self._tail = tail
        self.left_open = False
        self._scan = scan
        self._notation = notation
        self._quotes = QUOTES[notation]

    def value(self, write: Sink, depth: int = 0) -> Reader[None]:
        if depth > MAX_DEPTH:
            raise Malformed
        yield from self._scan.space()
        opener = yield from self._scan.take("{", "[", *self._quotes)
        if opener == "{":
            yield from self.members(write, "}", depth)
        elif opener == "[":
            yield from self._items(write, depth)
        elif opener:
            write('"')
            yield from self._string(opener, write)
            write('"')
        else:
            word = yield from self._scan.run(WORD_RUN, 400)
            if word not in WORDS and not NUMBER.fullmatch(word):
                raise Malformed
            write(WORDS.get(word, word))

    def members(self, write: Sink, closer: str, depth: int = 0) -> Reader[None]:
        """The rest of an object whose opener has been taken."""
        write("{")
        first = True
        while (yield from self.more(closer, first)):
            key = yield from self.key()
            write(f'{"" if first else ", "}"{escape(key)}": ')
            yield from self.value(write, depth + 1)
            first = False
        write("}")

    def more(self, closer: str, first: bool) -> Reader[bool]:
        """Take a comma or the closer, and say whether another entry follows."""
        yield from self._scan.space()
        if not first and (yield from self._scan.need(",", closer)) == closer:
            return False
        yield from self._scan.space()
        return not (yield from self._scan.take(closer))

    def key(self) -> Reader[str]:
        if (yield from self._scan.sees(*self._quotes)):
            key = yield from self.string()
            yield from self._scan.space()
        else:
            key = (yield from self._scan.run(KEY_RUN, 256)).strip()
        yield from self._scan.need(":", "=")
        return key

    def string(self) -> Reader[str]:
        parts: list[str] = []
        yield from self._scan.space()
        yield from self._string((yield from self._scan.need(*self._quotes)), parts.append)
        return str(json.loads(without_lone_surrogates(f'"{"".join(parts)}"')))

    def _items(self, write: Sink, depth: int) -> Reader[None]:
        write("[")
        first = True
        while (yield from self.more("]", first)):
            write("" if first else ", ")
            yield from self.value(write, depth + 1)
            first = False
        write("]")

    def _string(self, quote: str, write: Sink) -> Reader[None]:
        last_words = "}" + self._tail if self._tail else ""
        stops = markers(quote, last_words if quote == GEMMA_QUOTE else "\\")
        may_hold_its_quote = quote == "'" or self._notation == "python"
        while found := (yield from self._scan.until(stops, lambda text: write(escape(text)))):
            if found == "\\":
                write((yield from self._escape()))
            elif found == last_words:
                start = self._scan.offset - len(found)
                if (yield from self._scan.only_space_is_left()):
                    self._scan.go_to(start)
                    self.left_open = True
                    return
                write(escape(found))
            elif may_hold_its_quote and not (yield from self._ends_here()):
                write(escape(quote))
            else:
                return
        raise Malformed

    def _ends_here(self) -> Reader[bool]:
        """Templates write Python strings without escaping their quotes, and models learn that."""
        start = self._scan.offset
        yield from self._scan.space()
        ends = yield from self._scan.sees(*",:)]}")
        self._scan.go_to(start)
        return bool(ends)

    def _escape(self) -> Reader[str]:
        hex_letters = HEX_DIGITS if self._notation == "python" else "u"
        letter = yield from self._scan.take(*"\"\\/bfnrt'", *hex_letters)
        if not letter:
            # An unknown escape, such as a regular expression's \d, keeps its backslash.
            return "\\\\"
        if letter == "'":
            return letter
        if letter not in HEX_DIGITS:
            return "\\" + letter
        digits = yield from self._scan.run(HEX_RUN, HEX_DIGITS[letter])
        if len(digits) < HEX_DIGITS[letter] or int(digits, 16) > 0x10FFFF:
            return f"\\\\{letter}{digits}"
        return f"\\u{digits}" if letter == "u" else json.dumps(chr(int(digits, 16)))[1:-1]
