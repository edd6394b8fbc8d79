"""Aliases with `*` and `?`."""

import fnmatch
import re


def is_pattern(alias: str) -> bool:
    return "*" in alias or "?" in alias


def compile_pattern(pattern: str) -> re.Pattern[str]:
    # fnmatch's groups are atomic, so the time is linear in the name.
    # Brackets are part of a name, not a set.
    return re.compile(fnmatch.translate(pattern.replace("[", "[[]")))


def vagueness(pattern: str) -> tuple[int, int, int]:
    """Least for the pattern that fixes the most of a name."""
    stars, marks = pattern.count("*"), pattern.count("?")
    return stars + marks - len(pattern), -marks, stars
