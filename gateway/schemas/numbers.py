"""Rules for numbers in a range, written digit by digit."""

import functools
import math
from dataclasses import dataclass
from fractions import Fraction
from itertools import product

from gateway.schemas.automaton import Automaton, Chars, Inexpressible, chars_of, explore

# A limit keeps a model from writing digits for ever. A 256-bit integer has 78.
WHOLE_DIGITS = 100
FRACTION_DIGITS = 40
_EXACT_DIGITS = 15  # with more, a double may round onto an exclusive bound
_EXPONENTS = range(-307, 308)  # all that a double holds in full
_LAST_PLACE = Fraction(1, 10**16)

INTEGER = f'"-"? ("0" | [1-9] [0-9]{{0,{WHOLE_DIGITS - 1}}})'
_FRACTION = f'("." [0-9]{{1,{WHOLE_DIGITS}}})?'
_EXPONENT = '[eE] ("-" [0-9]{1,3} | "+"? [0-9]{1,2})'
# With more than one digit before the point, such an exponent could overflow a double.
_HUGE = f'"-"? [1-9] {_FRACTION} [eE] "+"? ([12] [0-9] [0-9] | "30" [0-7])'
NUMBER = f"({INTEGER} {_FRACTION} ({_EXPONENT})? | {_HUGE})"


@dataclass(frozen=True)
class Range:
    low: Fraction | None = None
    high: Fraction | None = None
    above: bool = False  # `low` itself is left out
    below: bool = False
    step: Fraction | None = None

    def holds(self, value: Fraction) -> bool:
        return (
            (self.low is None or value > self.low or (value == self.low and not self.above))
            and (self.high is None or value < self.high or (value == self.high and not self.below))
            and (self.step is None or value % self.step == 0)
        )


UNBOUNDED = {Range(): NUMBER, Range(step=Fraction(1)): INTEGER}


@functools.lru_cache(maxsize=256)
def scientific(span: Range) -> str | None:
    """A pattern for numbers of the range such as `1e-05`, if it has any.

    Next to a bound, it has only those that two digits place inside the range.
    """
    forms: dict[str, list[str]] = {}
    for sign, exponent in product(() if span.step else (1, -1), _EXPONENTS):
        if digits := _mantissas(span, sign * Fraction(10) ** exponent):
            mantissa = digits if sign > 0 else f"-{digits}"
            written = f"-0?{-exponent}" if exponent < 0 else rf"\+?0?{exponent}"
            forms.setdefault(mantissa, []).append(written)
    choices = [f"{mantissa}[eE]({'|'.join(powers)})" for mantissa, powers in forms.items()]
    return f"^({'|'.join(choices)})$" if choices else None


def _mantissas(span: Range, power: Fraction) -> str:
    if span.holds(power) and span.holds(power * (10 - _LAST_PLACE)):
        return r"[1-9](\.\d{1,16})?"
    choices = []
    for tenths in range(10, 100) if _meets(span, power) else ():
        if span.holds(least := power * tenths / 10):
            whole, tenth = divmod(tenths, 10)
            goes_on = span.holds(least + power * (Fraction(1, 10) - _LAST_PLACE))
            fraction = rf"\.{tenth}" + (r"\d{0,15}" if goes_on else "")
            choices.append(f"{whole}{fraction}" if tenth else f"{whole}({fraction})?")
    return f"({'|'.join(choices)})" if choices else ""


def _meets(span: Range, power: Fraction) -> bool:
    """Whether a bound lies in this decade."""
    return any(1 <= bound / power < 10 for bound in (span.low, span.high) if bound is not None)


def _places(value: Fraction) -> int:
    return next(places for places in range(400) if 10**places % value.denominator == 0)


@functools.lru_cache(maxsize=256)
def numerals(span: Range) -> Automaton:
    """The numbers of the range in plain decimal notation."""
    bounds = [bound for bound in (span.low, span.high) if bound is not None]
    if span.step:
        places = _places(span.step)
    else:
        edges = [
            bound
            for bound, is_open in ((span.low, span.above), (span.high, span.below))
            if is_open and bound
        ]
        room = min(
            (_EXACT_DIGITS - len(str(int(abs(edge)))) for edge in edges), default=FRACTION_DIGITS
        )
        places = max(0, room, *(_places(bound) + 1 for bound in bounds))
    # From here on a number is an integer count of 10 ** -places.
    scale = 10**places
    needed = len(str(int(max(span.low or 0, -(span.high or 0), 0)))) + 1
    widest = max(WHOLE_DIGITS, needed)
    most = 10**widest * scale - 1
    low, high = -most, most
    if span.low is not None:
        edge = span.low * scale
        lowest = math.floor(edge) + 1 if span.above else math.ceil(edge)
        low = max(low, lowest)
    if span.high is not None:
        edge = span.high * scale
        highest = math.ceil(edge) - 1 if span.below else math.floor(edge)
        high = min(high, highest)
    try:
        return _scaled(low, high, int(span.step * scale) if span.step else 1, places, widest)
    except Inexpressible:
        return _scaled(low, high, 1, places, widest)


# What the digits so far may still turn out to be:
# (digits left, least and most they may add, remainder so far).
_Reading = tuple[int, int, int, int]
_State = tuple[str, tuple[_Reading, ...]]


def _scaled(low: int, high: int, step: int, places: int, widest: int) -> Automaton:
    def readings(least: int, most: int) -> tuple[_Reading, ...]:
        """One for each length of the whole part."""
        sizes = range(places + 1, places + widest + 1)
        found = (
            (n, max(least, 10 ** (n - 1) if n > places + 1 else 0), min(most, 10**n - 1), 0)
            for n in sizes
        )
        return tuple(reading for reading in found if reading[1] <= reading[2])

    def digits(phase: str, current: list[_Reading]) -> list[tuple[Chars, _State]]:
        moves: list[tuple[Chars, _State]] = []
        for digit in range(10):
            following = []
            for left, least, most, remainder in current:
                unit = 10 ** (left - 1)
                start, stop = max(least - digit * unit, 0), min(most - digit * unit, unit - 1)
                remainder = (remainder + digit * unit) % step
                if start + (-remainder - start) % step <= stop:  # a multiple is still within reach
                    following.append((left - 1, start, stop, remainder))
            if following:
                moves.append((((48 + digit, 48 + digit),), (phase, tuple(following))))
        return moves

    def advance(state: _State) -> list[tuple[Chars, _State]]:
        phase, current = state
        if phase in ("point", "fraction"):
            return digits("fraction", [reading for reading in current if reading[0]])
        moves = digits("whole", [reading for reading in current if reading[0] > places])
        if phase == "start":
            moves.append((chars_of("-"), ("sign", readings(max(-high, 1), -low))))
        if places and (complete := tuple(reading for reading in current if reading[0] == places)):
            moves.append((chars_of("."), ("point", complete)))
        return moves

    def is_end(state: _State) -> bool:
        finished = (
            left <= places and least == remainder == 0 for left, least, _, remainder in state[1]
        )
        return state[0] != "point" and any(finished)

    start: _State = ("start", readings(max(low, 0), high))
    return explore(start, advance, is_end)
