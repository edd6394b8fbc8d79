"""What is left of one of our grammars once part of a text has been written.

llama.cpp starts a grammar at its root. To continue a half-written answer under its grammar, we
follow the text through the rules as llama.cpp does, with one stack for each way to go on, and make
those stacks the new root.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

TOKEN = re.compile(r'"(?:\\.|[^"\\])*"|\[(?:\\.|[^\]\\])*\]|[a-zA-Z0-9-]+|\{[\d,]+\}|\S')
CHARACTER = re.compile(r"\\x..|\\u.{4}|\\U.{8}|\\.|.", re.DOTALL)
ESCAPES = {"\\n": "\n", "\\r": "\r", "\\t": "\t"}
COUNTS = {"*": "0,", "+": "1,", "?": "0,1"}
ROOT = "root"


@dataclass(frozen=True, eq=False)
class Characters:
    source: str
    ranges: tuple[tuple[int, int], ...]
    negated: bool = False

    def holds(self, character: str) -> bool:
        point = ord(character)
        return any(low <= point <= high for low, high in self.ranges) != self.negated


@dataclass(frozen=True, eq=False)
class Group:
    choices: "list[Stack]"


class Repeat(NamedTuple):
    item: "Element"
    low: int
    high: int | None


Element = str | Characters | Group | Repeat
"""A text is the name of a rule."""
Stack = tuple[Element, ...]


def remainder(grammar: str, written: str) -> str | None:
    """The grammar of all that may follow `written`, or None if the grammar does not allow it."""
    matcher = Matcher(grammar)
    stacks = matcher.after(written)
    if not stacks:
        return None
    others = (f"{name} ::= {body}\n" for name, body in matcher.bodies.items() if name != ROOT)
    return f"{ROOT} ::= {' | '.join(sorted(map(_sequence, stacks)))}\n{''.join(others)}"


class Matcher:
    """Owns the rules that have been parsed so far. A grammar of ours has one rule on each line."""

    def __init__(self, grammar: str) -> None:
        rules = (line.partition(" ::= ") for line in grammar.split("\n") if line)
        self.bodies = {name: body for name, _, body in rules}
        self._choices: dict[str, list[Stack]] = {}

    def after(self, text: str) -> frozenset[Stack]:
        # Inside a string, most characters lead back to the same stacks.
        step = cache(self._step)
        stacks = self._expanded([(ROOT,)])
        for character in text:
            stacks = step(stacks, character)
        return stacks

    def _step(self, stacks: frozenset[Stack], character: str) -> frozenset[Stack]:
        return self._expanded(
            stack[1:]
            for stack in stacks
            if stack and isinstance(stack[0], Characters) and stack[0].holds(character)
        )

    def _expanded(self, stacks: Iterable[Stack]) -> frozenset[Stack]:
        """The same ways to go on, each of them empty or with characters on top."""
        seen = set(stacks)
        waiting, expanded = list(seen), []
        while waiting:
            stack = waiting.pop()
            if not stack or isinstance(stack[0], Characters):
                expanded.append(stack)
                continue
            new = {choice + stack[1:] for choice in self._choices_of(stack[0])} - seen
            seen |= new
            waiting += new
        return frozenset(expanded)

    def _choices_of(self, element: str | Group | Repeat) -> list[Stack]:
        match element:
            case Group():
                return element.choices
            case Repeat(item, low, high):
                rest = Repeat(item, max(low - 1, 0), high and high - 1)
                once_more: list[Stack] = [] if high == 0 else [(item, rest)]
                return once_more if low else [*once_more, ()]
            case _:
                if element not in self._choices:
                    self._choices[element] = _parse(iter(TOKEN.findall(self.bodies[element])))
                return self._choices[element]


def _parse(tokens: Iterator[str]) -> list[Stack]:
    """The choices up to the end of a rule, or of a group."""
    choices: list[list[Stack]] = [[]]
    for token in tokens:
        items = choices[-1]
        match token[0]:
            case ")":
                break
            case "|":
                choices.append([])
            case "(":
                items.append((Group(_parse(tokens)),))
            case '"':
                items.append(tuple(map(_one_character, CHARACTER.findall(token[1:-1]))))
            case "[":
                items.append((_class(token),))
            case "*" | "+" | "?" | "{":
                counts = COUNTS.get(token, token[1:-1]).split(",")
                high = int(counts[-1]) if counts[-1] else None
                items.append((Repeat(Group([items.pop()]), int(counts[0]), high),))
            case _:
                items.append((token,))
    return [tuple(element for item in items for element in item) for items in choices]


def _point(spelling: str) -> int:
    if len(spelling) > 2:
        return int(spelling[2:], 16)
    return ord(ESCAPES.get(spelling, spelling[-1]))


def _one_character(spelling: str) -> Characters:
    return Characters(f'"{spelling}"', ((_point(spelling), _point(spelling)),))


def _class(source: str) -> Characters:
    negated = source[1] == "^"
    pieces, ranges = CHARACTER.findall(source[1 + negated : -1]), []
    while pieces:
        size = 3 if len(pieces) > 2 and pieces[1] == "-" else 1
        ranges.append((_point(pieces[0]), _point(pieces[size - 1])))
        del pieces[:size]
    return Characters(source, tuple(ranges), negated)


def _sequence(stack: Stack) -> str:
    return " ".join(filter(None, map(_source, stack))) or '""'


def _source(element: Element) -> str:
    match element:
        case Characters():
            return element.source
        case Group():
            return f"({' | '.join(map(_sequence, element.choices))})"
        case Repeat(item, low, high):
            return "" if high == 0 else f"{_source(item)}{{{low},{high or ''}}}"
        case _:
            return element
