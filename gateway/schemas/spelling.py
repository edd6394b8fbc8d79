"""Rules for the fixed text of a value: brackets, commas, and constants."""

import json
from typing import Any

from gateway.schemas.gbnf import EMPTY, Rules, literal
from gateway.schemas.notation import Notation
from gateway.schemas.strings import Strings

# Bounded, so that a model cannot fill its answer with blanks.
_SPACE = '"" | " " | "\\n" [ \\t]{0,64}'


class Spelling:
    """Owns how one notation is written. It knows no schemas. None is a rule that nothing fits."""

    def __init__(self, rules: Rules, notation: Notation) -> None:
        self._rules = rules
        self._words = {None: notation.null, True: notation.true, False: notation.false}
        self.strings = Strings(rules, notation)
        self._space = rules.add(_SPACE)
        self.comma = rules.add(f'"," {self._space}')

    def constant(self, value: Any) -> str | None:
        match value:
            case str():
                return self.strings.exactly(value)
            case None | bool():
                return self._rules.either(map(literal, self._words[value]))
            case list():
                return self._exactly("[]", [self.constant(item) for item in value])
            case dict():
                members = [
                    self.member(self.strings.key(name), self.constant(inner))
                    for name, inner in value.items()
                ]
                return self._exactly("{}", members)
            case _:
                return literal(json.dumps(value))

    def enclosed(self, brackets: str, inside: str | None, *, may_be_empty: bool) -> str | None:
        """`inside` is never empty text, so that the two runs of space cannot meet."""
        opening, closing = map(literal, brackets)
        if inside:
            filled = self._rules.add(f"{inside} {self._space}")
            if may_be_empty:
                filled += "?"
            return self._rules.add(f"{opening} {self._space} {filled} {closing}")
        if may_be_empty:
            return self._rules.add(f"{opening} {self._space} {closing}")
        return None

    def member(self, key: str | None, value: str | None) -> str | None:
        if not key or not value:
            return None
        return self._rules.add(f'{key} ":" {self._space} {value}')

    def after_entry(self, more: str | None, *, may_end: bool) -> str | None:
        """What follows an item or a member: a comma and `more`, or the end."""
        choices = []
        if more:
            choices.append(f"{self.comma} {more}")
        if may_end:
            choices.append(EMPTY)
        return self._rules.either(choices)

    def further_entries(self, entry: str, *, written: int, low: int, high: int | None) -> str:
        """Repeats of `entry` that bring the count from `written` to between `low` and `high`."""
        fewest = max(low - written, 0)
        most = None if high is None else high - written
        return self._rules.repeat(f"{self.comma} {entry}", fewest, most)

    def _exactly(self, brackets: str, entries: list[str | None]) -> str | None:
        if None in entries:
            return None
        inside = f" {self.comma} ".join(filter(None, entries))
        return self.enclosed(brackets, inside, may_be_empty=not entries)
