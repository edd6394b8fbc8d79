"""Aliases with `*` and `?`."""

import fnmatch
import re


def is_pattern(alias: str) -> bool:
    return "*" in alias or "?" in alias


def compile_pattern(pattern: str) -> re.Pattern[str]:
    # fnmatch's groups are atomic, so the time is linear in the name.
    # Brackets are part of a name, not a set.
    return re.compile(fnmatch.translate(pattern.replace("[", "[[]")))


def precedence(pattern: str) -> tuple[int, int, int]:
    """A sort key that puts the pattern with the most fixed characters first."""
    stars, marks = pattern.count("*"), pattern.count("?")
    return stars + marks - len(pattern), -marks, stars
