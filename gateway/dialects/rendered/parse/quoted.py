"""Looks a little ahead, to tell a marker that is spoken of from one that is used."""

import re

from gateway.dialects.rendered.parse.fences import Fences
from gateway.dialects.rendered.parse.scanner import Reader, Scanner
from gateway.families.syntax import Thought

ONE_LINE = re.compile(r"[^\n]*")
SPOKEN_OF = re.compile(r" [a-z]|[.,;:)`\"'].?")
"""The two characters after a marker that is part of a sentence."""
IN_A_LITERAL = re.compile(r"[\\(].?")
"""The two characters after a marker that is part of a string or a pattern."""
PLACEHOLDER = re.compile(r"\.\.\.|…|\(?[.\[][^\s*+]*[*+]\??\)?|")
"""What stands between the tags of a thought that is only described, such as `(.*?)`."""
LOOK_BACK = 400


def next_two(scan: Scanner) -> Reader[str]:
    """The next two characters of the line. The position does not move."""
    start = scan.offset
    following = yield from scan.run(ONE_LINE, 2)
    scan.go_to(start)
    return following


def closer_seems_quoted(
    scan: Scanner, thought: Thought, fences: Fences, begun: int
) -> Reader[bool]:
    """Of the closer that has just been taken, in a thought whose text began at `begun`.

    A mark that is open may be a stray one, so it never decides alone.
    """
    if fences.after_quote:
        return True
    end = scan.offset - len(thought.close)
    before = scan.source(max(begun, end - LOOK_BACK), end)
    unclosed = before.rpartition(thought.close)[2]
    if fences.inside:
        in_this_fence = unclosed.rpartition("```")[2]
        return thought.open in in_this_fence or bool((yield from scan.sees("\n```\n")))
    _, opener, between = unclosed.rpartition(thought.open)
    if not (fences.in_marks or (opener and PLACEHOLDER.fullmatch(between))):
        return False
    following = yield from next_two(scan)
    return bool(SPOKEN_OF.fullmatch(following) or IN_A_LITERAL.fullmatch(following))
