"""Rules for strings and keys in one notation."""

import contextlib
import functools
import json
import re
from collections.abc import Sequence

from gateway.schemas.automaton import (
    ANY,
    EVERYTHING,
    Automaton,
    Chars,
    Inexpressible,
    chars_of,
    common,
    holds,
    others,
)
from gateway.schemas.gbnf import EMPTY, Rules, char_class, literal
from gateway.schemas.notation import Notation
from gateway.schemas.patterns import as_run, automaton_of

_HEX = "[0-9a-fA-F]"
# What may follow "\u". Surrogates come only in pairs.
_PLANE_ZERO = f"([0-9a-cA-Ce-fE-F] {_HEX} | [dD] [0-7]) {_HEX} {_HEX}"
_PAST_LATIN = f'("0" [1-9a-fA-F] | [1-9a-cA-Ce-fE-F] {_HEX} | [dD] [0-7]) {_HEX} {_HEX}'
_PAIR = f' | [dD] [89abAB] {_HEX} {_HEX} "\\\\u" [dD] [c-fC-F] {_HEX} {_HEX}'
_BEYOND_ASCII = common(ANY, ((0x80, 0x10FFFF),))
_BARE_KEY = r"""^[^\x00-\x20:,{}\[\]<"']([^\x00-\x1f:,{}\[\]<"]*[^\x00-\x20:,{}\[\]<"])?$"""
_COUNTED_RAW = (
    200  # raw text needs several states for each count, so longer limits are left to validation
)


class Strings:
    def __init__(self, rules: Rules, notation: Notation) -> None:
        self._rules = rules
        self._notation = notation
        # Shared by one grammar's compilers, since tools repeat the same few strings and ranges.
        self._written = rules.notes.setdefault(notation, {})

    def exactly(self, text: str) -> str | None:
        notation = self._notation
        spellings = [
            quote + text.translate(_escaping(notation, quote)) + quote
            for quote in notation.quotes
            if notation.escapes or not quote or quote not in text
        ]
        if notation.surrogate_pairs and not text.isascii():
            spellings.append(json.dumps(text))
        return self._rules.either(map(literal, spellings))

    def key(self, name: str) -> str | None:
        return literal(name) if self._notation.bare_keys else self.exactly(name)

    def keys(self, allowed: Automaton) -> str | None:
        if self._notation.bare_keys:
            return self._text(_both(automaton_of(_BARE_KEY) or EVERYTHING, allowed), "")
        return self.matching([], 0, None, allowed)

    def matching(
        self, patterns: Sequence[str], low: int, high: int | None, allowed: Automaton = EVERYTHING
    ) -> str | None:
        """Strings of these lengths that match every pattern, or None if there is none."""
        if (key := (*patterns, low, high, allowed)) not in self._written:
            self._written[key] = self._rules.either(
                f"{literal(quote)} {inside} {literal(quote)}" if quote else inside
                for quote in self._notation.quotes
                if (inside := self._inside(patterns, low, high, allowed, quote))
            )
        return self._written[key]

    def _inside(
        self, patterns: Sequence[str], low: int, high: int | None, allowed: Automaton, quote: str
    ) -> str | None:
        chars = ANY
        for pattern in patterns:
            if run := as_run(pattern):
                chars, low = common(chars, run[0]), max(low, run[1])
                high = min((count for count in (high, run[2]) if count is not None), default=None)
            else:
                allowed = _both(allowed, automaton_of(pattern) or EVERYTHING)
        if high is not None and high < low:
            return None
        if not chars:
            return None if low else EMPTY
        if quote and not self._notation.escapes and all(holds(chars, char) for char in quote):
            high = high if high is not None and high <= _COUNTED_RAW else None
            if (allowed, chars, low, high) == (EVERYTHING, ANY, 0, None):
                return self._rules.without([quote])
            allowed = _both(_lacking(quote), allowed)
        if allowed is EVERYTHING:
            return self._rules.repeat(_character(chars, self._notation, quote), low, high)
        return self._text(_fitted(allowed, chars, low, high), quote)

    def _text(self, automaton: Automaton, quote: str) -> str | None:
        if automaton.moves and (automaton, quote) not in self._written:
            rules = self._rules
            names = [rules.reserve() for _ in automaton.moves]
            for state, row in enumerate(automaton.moves):
                choices = [
                    f"{rules.add(_character(chars, self._notation, quote))} {names[to]}"
                    for chars, to in row
                ]
                rules.define(
                    names[state],
                    " | ".join([*choices, EMPTY] if state in automaton.ends else choices),
                )
            self._written[automaton, quote] = names[0]
        return self._written.get((automaton, quote))


@functools.lru_cache(maxsize=256)
def _both(first: Automaton, second: Automaton) -> Automaton:
    """The intersection, or `first` alone if that is too large."""
    if first is EVERYTHING or second is EVERYTHING:
        return second if first is EVERYTHING else first
    try:
        return first & second
    except Inexpressible:
        return first


@functools.lru_cache(maxsize=256)
def _fitted(allowed: Automaton, chars: Chars, low: int, high: int | None) -> Automaton:
    if chars != ANY:
        allowed = _both(allowed, Automaton([[(chars, 0)]], frozenset({0})))
    for longest in dict.fromkeys((high, None)):
        with contextlib.suppress(Inexpressible):
            return allowed.sized(low, longest)
    return allowed


@functools.cache
def _lacking(quote: str) -> Automaton:
    return ~(automaton_of(re.escape(quote)) or EVERYTHING)


@functools.cache
def _escaping(notation: Notation, quote: str) -> dict[int, str]:
    """How to write the characters that cannot stand for themselves."""
    if not notation.escapes:
        return {}
    short = {
        ord(char): "\\" + letter
        for char, letter in notation.escapes
        if char < " " or char in (quote, "\\")
    }
    return {point: f"\\u{point:04x}" for point in range(32)} | short


@functools.lru_cache(maxsize=2048)
def _character(chars: Chars, notation: Notation, quote: str) -> str:
    """Every spelling of one of these characters."""
    if not notation.escapes or not quote:
        return char_class(chars)
    escaped = _escaping(notation, quote)
    plain = common(
        chars, others(chars_of(char for char in map(chr, escaped) if char not in notation.also_raw))
    )
    choices = [char_class(plain)] if plain else []
    # One backslash for all escapes: llama.cpp keeps a stack for each choice at every character.
    tails = [literal(letter) for char, letter in notation.escapes if holds(chars, char)]
    codes = []
    for sixteens in range(8):
        if digits := "".join(
            f"{n:x}{n:X}" for n in range(16) if holds(chars, chr(sixteens * 16 + n))
        ):
            codes.append(f'"{sixteens}" {char_class(chars_of(digits))}')
    beyond = common(chars, _BEYOND_ASCII) == _BEYOND_ASCII
    pair = _PAIR if notation.surrogate_pairs else ""
    if chars == ANY:
        tails.append(f'"u" ({_PLANE_ZERO}{pair})')
    elif beyond:
        latin = " | ".join([*codes, f"[89a-fA-F] {_HEX}"])
        tails.append(f'"u" ("00" ({latin}) | {_PAST_LATIN}{pair})')
    elif chars[0][0] < 32:
        tails.append(f'"u00" ({" | ".join(codes)})')
    if tails:
        choices.append(f'"\\\\" ({" | ".join(tails)})')
    return " | ".join(choices)
