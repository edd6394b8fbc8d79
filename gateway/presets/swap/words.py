"""Splits a llama-swap command into words."""

import re

_WINDOWS = re.compile(r"""(?i)\.exe(?![\w.])|(?:^|[\s"'=])(?:[a-z]:|\.{1,2})\\[\w.]""")
_POSIX_PART = re.compile(r"""(\s+)|'([^']*)'|"((?:[^"\\]|\\.)*+)"|\\(.)|([^\s'"\\]+)""", re.DOTALL)
# A backslash is part of a path there, except before a quote.
# An apostrophe quotes only at the start of a value.
_WINDOWS_PART = re.compile(
    r"""(\s+)|(?<![^\s=])'([^']*)'|"((?:\\"|[^"])*+)"|\\(")|([^\s"\\=]+|[\\=])"""
)


def without_comments(command: str) -> str:
    return "\n".join(line for line in command.split("\n") if not line.lstrip().startswith("#"))


def split(command: str) -> list[str]:
    """llama-swap splits by the rules of its host system, which only the command reveals."""
    text = re.sub(r"(?m)\\[ \t]*$", " ", without_comments(command))
    text = text.replace(r"\${PORT}", "${PORT}")  # As a script that wrote the file would escape it.
    part, escape = (
        (_WINDOWS_PART, r'\\(")') if _WINDOWS.search(text) else (_POSIX_PART, r'\\(["\\])')
    )
    words: list[list[str]] = [[]]
    at = 0
    while at < len(text):
        if not (match := part.match(text, at)):
            raise ValueError("its command has a quote that is never closed")
        at = match.end()
        if match[1]:
            words.append([])
        else:
            words[-1].append(
                re.sub(escape, r"\1", match[3]) if match[3] else match[match.lastindex or 0]
            )
    return ["".join(word) for word in words if word]
