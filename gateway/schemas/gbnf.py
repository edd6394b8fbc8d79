"""Building blocks for GBNF, llama.cpp's grammar language."""

import functools
import re
from collections.abc import Hashable, Iterable, Mapping, Sequence

EMPTY = '""'
FREE_ORDER = 4  # every subset of this many members gets its own rules
BLOCK = 250  # llama.cpp refuses counts near 2,000, so longer runs are made of blocks

_NAME = re.compile(r"[a-zA-Z0-9-]+")
_UNSAFE = re.compile('[\x00-\x1f\x7f-\x9f"\\\\\u2028\u2029\ud800-\udfff]')
_SHORT = {'"': '\\"', "\\": "\\\\", "\n": "\\n", "\r": "\\r", "\t": "\\t"}


def _code(point: int) -> str:
    if point < 0x100:
        return f"\\x{point:02X}"
    if point < 0x10000:
        return f"\\u{point:04X}"
    return f"\\U{point:08X}"


def literal(text: str) -> str:
    return '"' + _UNSAFE.sub(lambda found: _SHORT.get(found[0]) or _code(ord(found[0])), text) + '"'


def char_class(ranges: Iterable[tuple[int, int]], *, negated: bool = False) -> str:
    def spell(point: int) -> str:
        return chr(point) if point < 128 and chr(point).isalnum() else _code(point)

    inside = "".join(
        spell(low) if low == high else f"{spell(low)}-{spell(high)}" for low, high in ranges
    )
    return f"[^{inside}]" if negated else f"[{inside}]"


class Rules:
    """A grammar under construction. The caller adds `root`."""

    def __init__(self) -> None:
        self._bodies: dict[str, str] = {}
        self._names: dict[str, str] = {}
        self._without: dict[frozenset[str], str] = {}
        self.notes: dict[Hashable, dict[Hashable, str | None]] = {}
        """Lets each builder remember its rules."""

    def __len__(self) -> int:
        return len(self._bodies)

    def add(self, body: str) -> str:
        if body in self._bodies:
            return body
        if body not in self._names:
            self._names[body] = self.define(self.reserve(), body)
        return self._names[body]

    def reserve(self) -> str:
        """A name to use now and `define` later, for recursion."""
        name = f"r{len(self._bodies)}"
        self._bodies[name] = EMPTY
        return name

    def define(self, name: str, body: str) -> str:
        self._bodies[name] = body or EMPTY
        return name

    def text(self) -> str:
        return "".join(f"{name} ::= {body}\n" for name, body in self._bodies.items())

    def either(self, choices: Iterable[str | None]) -> str | None:
        """A rule for the choices that exist, or None if none does."""
        found = dict.fromkeys(choice for choice in choices if choice)
        return self.add(" | ".join(found)) if found else None

    def repeat(self, item: str, low: int, high: int | None) -> str:
        """`low` to `high` of an item that is never empty. Its size grows with their digits."""
        item = self.add(item)
        rest = f"{item}*" if high is None else self._at_most(item, high - low)
        return self.add(f"{self._exactly(item, low)} {rest}".strip())

    def _exactly(self, item: str, count: int) -> str:
        if count <= BLOCK:
            return f"{item}{{{count}}}" if count > 1 else item * count
        blocks, rest = divmod(count, BLOCK)
        block = self.add(self._exactly(item, BLOCK))
        return f"{self._exactly(block, blocks)} {self._exactly(item, rest)}"

    def _at_most(self, item: str, count: int) -> str:
        if count <= BLOCK:
            return f"{item}{{0,{count}}}" if count else ""
        blocks, rest = divmod(count, BLOCK)
        block = self.add(self._exactly(item, BLOCK))
        # Each count has one derivation, which keeps llama.cpp's stacks few.
        full = f"{self._exactly(block, blocks)} {self._at_most(item, rest)}"
        return self.add(
            f"{full} | {self._at_most(block, blocks - 1)} {self._at_most(item, BLOCK - 1)}"
        )

    def without(self, strings: Sequence[str]) -> str:
        """Any text, empty included, that contains none of the strings."""
        key = frozenset(strings) - {""}
        if key not in self._without:
            bodies = _avoiding(key)
            names = [self.reserve() for _ in bodies]
            for name, body in zip(names, bodies, strict=True):
                self.define(
                    name,
                    " | ".join([*(f"{chars} {names[target]}" for chars, target in body), EMPTY]),
                )
            self._without[key] = names[0]
        return self._without[key]

    def any_order(
        self,
        members: Sequence[tuple[str, bool]],
        separator: str,
        extra: str | None = None,
        *,
        may_be_empty: bool = True,
        as_last: Mapping[str, str] | None = None,
    ) -> str:
        """Each required member once, with optional members and `extra` anywhere among them.

        Beyond FREE_ORDER members an optional one may repeat; beyond as many required ones, they
        keep their order. `as_last` has other rules for members that no required one has to follow.
        """
        named = [(self.add(expression), required) for expression, required in members]
        counted = named if len(named) <= FREE_ORDER else [member for member in named if member[1]]
        loose = [name for name, required in named if not required and counted is not named]
        loose += [extra] if extra else []
        if not counted and not loose:
            return self.add(EMPTY)

        def rule_for(names: list[str], to_come: tuple[int, ...]) -> str | None:
            if as_last and not any(counted[index][1] for index in to_come):
                names = [as_last[name] for name in names]
            return self.either(names)

        if separator and not _NAME.fullmatch(separator):
            separator = self.add(separator)
        # A state is the members still to come.
        start = tuple(range(len(counted)))
        after = {start: self.reserve()}
        states, result = [start], ""
        for state in states:
            choices = [f"{rule_for(loose, state)} {after[state]}"] if loose else []
            for place, index in enumerate(state if len(counted) <= FREE_ORDER else state[:1]):
                rest = state[:place] + state[place + 1 :]
                if rest not in after:
                    after[rest] = self.reserve()
                    states.append(rest)
                choices.append(f"{rule_for([counted[index][0]], rest)} {after[rest]}")
            if more := self.either(choices):
                end = "" if any(counted[index][1] for index in state) else f" | {EMPTY}"
                self.define(after[state], f"{separator} {more}{end}".strip())
                if not result:
                    result = self.add(more + end if may_be_empty else more)
        return result


class GrowingChoice:
    """Choices that are added one by one, with a rule for those so far.

    If each such rule named the one before, they would chain deeper than the 256 that llama.cpp
    allows. So groups of the same size are joined, as the digits of a binary counter are.
    """

    def __init__(self, rules: Rules) -> None:
        self._rules = rules
        self._groups: list[tuple[int, str]] = []

    def add(self, choice: str) -> None:
        size = 1
        while self._groups and self._groups[-1][0] == size:
            _, group = self._groups.pop()
            choice = self._rules.add(f"{choice} | {group}")
            size *= 2
        self._groups.append((size, choice))

    def clear(self) -> None:
        self._groups.clear()

    def rule(self) -> str | None:
        return self._rules.either(group for _, group in self._groups)


@functools.lru_cache(maxsize=64)
def _avoiding(strings: frozenset[str]) -> list[list[tuple[str, int]]]:
    """The moves of an Aho-Corasick automaton, less those that complete one of the strings."""
    following: dict[str, set[str]] = {"": set()}
    for string in strings:
        for size, char in enumerate(string):
            following.setdefault(string[:size], set()).add(char)
    moves: dict[str, dict[str, str | None]] = {}
    queue = [("", "")]
    for prefix, fallback in queue:
        inherited = moves.get(fallback, {})
        moves[prefix] = dict(inherited)
        for char in sorted(following[prefix]):
            longer, shorter = prefix + char, inherited.get(char, "")
            if longer in strings or shorter is None:
                moves[prefix][char] = None
            else:
                moves[prefix][char] = longer
                queue.append((longer, shorter))
    numbers = {prefix: number for number, prefix in enumerate(moves)}
    return [
        [
            (char_class([(ord(char), ord(char)) for char in row] or [(0, 0)], negated=True), 0),
            *(
                (literal(char), numbers[target])
                for char, target in row.items()
                if target is not None
            ),
        ]
        for row in moves.values()
    ]
