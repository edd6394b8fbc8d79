"""Text from a file, a driver or a model must not reach the terminal as control codes."""

import math
import unicodedata
from collections.abc import Sequence

import click

SEVERITY_COLOURS = {"error": "red", "warning": "yellow"}
_CONTROLS_AND_SURROGATES = ("Cc", "Cs")


def printable(text: str, *, prose: bool = False) -> str:
    """The text on one line, with an escape for each character that cannot be seen.

    Prose keeps its line breaks and tabs, and the joiners and spaces that scripts and emoji need.
    """

    def is_kept(char: str) -> bool:
        if prose:
            return char in "\n\t" or unicodedata.category(char) not in _CONTROLS_AND_SURROGATES
        return char.isprintable()

    return "".join(char if is_kept(char) else ascii(char)[1:-1] for char in text)


def print_line(text: str, *, bold: bool = False, fg: str | None = None, err: bool = False) -> None:
    click.secho(printable(text), bold=bold, fg=fg, err=err)


def prompt_progress(processed: int, total: int, seconds_left: float | None) -> str:
    left = "" if seconds_left is None else f", about {math.ceil(seconds_left):,} s left"
    return f"{processed:,} of {total:,} tokens read{left}"


def print_table(rows: Sequence[Sequence[str]]) -> None:
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        padded = (cell.ljust(width) for cell, width in zip(row, widths, strict=True))
        click.echo("  ".join(padded).rstrip())
