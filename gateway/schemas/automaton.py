"""Deterministic automata over characters. They can be intersected, and are never ambiguous."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import TypeVar

S = TypeVar("S", bound=Hashable)
Chars = tuple[tuple[int, int], ...]  # sorted, disjoint, inclusive ranges of code points

ANY: Chars = ((0, 0xD7FF), (0xE000, 0x10FFFF))
MAX_STATES = 3000


class Inexpressible(Exception):
    """The constraint is left to validation."""


def union(ranges: Iterable[tuple[int, int]]) -> Chars:
    merged: list[tuple[int, int]] = []
    for low, high in sorted(ranges):
        if merged and low <= merged[-1][1] + 1:
            merged[-1] = (merged[-1][0], max(high, merged[-1][1]))
        else:
            merged.append((low, high))
    return tuple(merged)


def common(first: Chars, second: Chars) -> Chars:
    return tuple(
        (max(low, other_low), min(high, other_high))
        for low, high in first
        for other_low, other_high in second
        if low <= other_high and other_low <= high
    )


def others(chars: Chars) -> Chars:
    starts = [0, *(high + 1 for _, high in chars)]
    ends = [*(low - 1 for low, _ in chars), 0x10FFFF]
    gaps = tuple((low, high) for low, high in zip(starts, ends, strict=True) if low <= high)
    return common(gaps, ANY)


def chars_of(text: Iterable[str]) -> Chars:
    return union((ord(char), ord(char)) for char in text)


def holds(chars: Chars, char: str) -> bool:
    return any(low <= ord(char) <= high for low, high in chars)


@dataclass(frozen=True, eq=False)
class Automaton:
    """State 0 is the start. Every state can reach an end; with no states, nothing matches."""

    moves: list[list[tuple[Chars, int]]]
    ends: frozenset[int]

    def matches(self, text: str) -> bool:
        if not self.moves:
            return False
        state = 0
        for char in text:
            state = next((target for chars, target in self.moves[state] if holds(chars, char)), -1)
            if state < 0:
                break
        return state in self.ends

    def __and__(self, other: "Automaton") -> "Automaton":
        def step(pair: tuple[int, int]) -> list[tuple[Chars, tuple[int, int]]]:
            return [
                (common(chars, other_chars), (target, other_target))
                for chars, target in self.moves[pair[0]]
                for other_chars, other_target in other.moves[pair[1]]
            ]

        if not self.moves or not other.moves:
            return NOTHING
        return explore((0, 0), step, lambda pair: pair[0] in self.ends and pair[1] in other.ends)

    def __invert__(self) -> "Automaton":
        def step(state: int) -> list[tuple[Chars, int]]:
            row = self.moves[state] if 0 <= state < len(self.moves) else []
            return [*row, (others(union(span for chars, _ in row for span in chars)), -1)]

        return explore(0, step, lambda state: state not in self.ends)

    def sized(self, low: int, high: int | None) -> "Automaton":
        """The texts of these lengths."""

        def step(pair: tuple[int, int]) -> list[tuple[Chars, tuple[int, int]]]:
            state, length = pair
            if length == high:
                return []
            # With no upper bound, all lengths from `low` on are alike.
            length = min(length + 1, low) if high is None else length + 1
            return [(chars, (target, length)) for chars, target in self.moves[state]]

        if not self.moves or (low == 0 and high is None):
            return self
        return explore((0, 0), step, lambda pair: pair[0] in self.ends and pair[1] >= low)


NOTHING = Automaton([], frozenset())
EVERYTHING = Automaton([[(ANY, 0)]], frozenset({0}))


def explore(
    start: S, step: Callable[[S], Iterable[tuple[Chars, S]]], is_end: Callable[[S], bool]
) -> Automaton:
    """The automaton of the states reachable from `start`, without dead ends."""
    states, numbers = [start], {start: 0}
    rows: list[dict[int, Chars]] = []
    sources: dict[int, list[int]] = {}
    for number, state in enumerate(states):
        row: dict[int, Chars] = {}
        for chars, target in step(state):
            if chars:
                index = numbers.setdefault(target, len(states))
                if index == len(states):
                    states.append(target)
                row[index] = union(row[index] + chars) if index in row else chars
                sources.setdefault(index, []).append(number)
        rows.append(row)
        if len(states) > MAX_STATES:
            raise Inexpressible
    ends = [number for number, state in enumerate(states) if is_end(state)]
    return _without_dead_ends(rows, sources, ends)


def _without_dead_ends(
    rows: list[dict[int, Chars]], sources: dict[int, list[int]], ends: list[int]
) -> Automaton:
    live, pending = set(ends), list(ends)
    while pending:
        fresh = set(sources.get(pending.pop(), ())) - live
        live |= fresh
        pending.extend(fresh)
    kept = {old: new for new, old in enumerate(sorted(live))}
    moves = [
        [(chars, kept[target]) for target, chars in rows[old].items() if target in kept]
        for old in kept
    ]
    return Automaton(moves, frozenset(kept[end] for end in ends))


def words(texts: Iterable[str]) -> Automaton:
    """Exactly these texts."""

    def step(rests: frozenset[str]) -> list[tuple[Chars, frozenset[str]]]:
        groups: dict[str, list[str]] = {}
        for rest in sorted(rests - {""}):
            groups.setdefault(rest[0], []).append(rest[1:])
        return [(common(chars_of(char), ANY), frozenset(group)) for char, group in groups.items()]

    return explore(frozenset(texts), step, lambda rests: "" in rests)
