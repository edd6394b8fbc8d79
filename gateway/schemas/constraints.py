"""What a schema demands of one value, with references and combinators multiplied out."""

import itertools
import math
import operator
import time
from collections.abc import Iterable, Sequence
from fractions import Fraction
from typing import Any

from gateway.chat.errors import GatewayError, bad_request
from gateway.schemas.conditions import CONDITIONAL, unions
from gateway.schemas.numbers import Range
from gateway.schemas.patterns import automaton_of, format_pattern
from gateway.schemas.refs import Schema, listed, mapping, resolve, unresolved
from gateway.schemas.shape import TYPES, declared_types, item_at, type_of

MAX_DEPTH = 100
MAX_WORK = 100_000
MAX_SECONDS = 3
_CONDITIONAL_ALTERNATIVES = 32  # each condition multiplies them; past this it is left to validation
_ENDLESS = 2**31 - 1  # generators write this, or more, for "no limit"

_IMPLIED_TYPES = {
    "object": (
        "properties required additionalProperties patternProperties propertyNames "
        "minProperties maxProperties"
    ),
    "array": "items prefixItems minItems maxItems uniqueItems contains",
    "string": "pattern format minLength maxLength",
    "number": "minimum maximum exclusiveMinimum exclusiveMaximum multipleOf",
}
_TYPE_OF_KEYWORD = {
    keyword: name for name, keywords in _IMPLIED_TYPES.items() for keyword in keywords.split()
}
KEYWORDS = frozenset({"type", "enum", "const", "not", *_TYPE_OF_KEYWORD})
_COMBINATORS = frozenset({"$ref", "allOf", "anyOf", *CONDITIONAL})
_BEYOND_LISTS = KEYWORDS - {"type", "enum", "const"}
_COUNTED_IN = {"string": "Length", "array": "Items", "object": "Properties"}


def too_deep() -> GatewayError:
    return bad_request(f"The schema is nested too deeply: the limit is {MAX_DEPTH} levels.")


def _with_integer(names: frozenset[str]) -> frozenset[str]:
    """Every integer is a number."""
    return names | {"integer"} if "number" in names else names


def _fraction(value: Any) -> Fraction | None:
    if type(value) is int:
        return Fraction(value) if abs(value) < 10**309 else None
    return Fraction(repr(value)) if type(value) is float and math.isfinite(value) else None


def identity(value: Any) -> Any:
    """A key under which equal JSON values meet: 1 is 1.0, but not true."""
    if isinstance(value, list):
        return tuple(map(identity, value))
    if isinstance(value, dict):
        return frozenset((key, identity(inner)) for key, inner in value.items())
    return isinstance(value, bool), value


def found_in(pattern: str, text: str) -> bool:
    """Python's own engine could take exponential time. An unreadable pattern lets all pass."""
    automaton = automaton_of(pattern)
    return automaton is None or automaton.matches(text)


class Demands:
    """Schema objects that all apply. Their combinators are already accounted for."""

    def __init__(self, parts: Iterable[dict[str, Any]] = ()) -> None:
        self.parts = {id(part): part for part in parts}
        self.keywords: set[str] = set().union(*self.parts.values())

    def all(self, keyword: str) -> list[Any]:
        if keyword not in self.keywords:
            return []
        return [part[keyword] for part in self.parts.values() if keyword in part]

    def negated(self, keyword: str) -> list[Any]:
        """The arguments of each `not` that has this keyword alone."""
        if "not" not in self.keywords:
            return []
        return [
            inner[keyword]
            for inner in map(mapping, self.all("not"))
            if inner.keys() & (KEYWORDS | _COMBINATORS) == {keyword}
        ]

    def types(self) -> list[str]:
        given = self.all("type")
        is_one_plain_name = len(given) == 1 and given[0] in TYPES
        if is_one_plain_name and self.keywords.isdisjoint(("not", "nullable")):
            return [*given, "integer"] if given == ["number"] else given
        allowed = set(TYPES)
        for part in self.parts.values():
            if names := declared_types(part):
                allowed &= _with_integer(names)
        for refused in self.negated("type"):
            allowed -= _with_integer(declared_types({"type": refused}))
        return [name for name in TYPES if name in allowed]

    def likely_types(self) -> list[str]:
        """Without `type`, a schema with `properties` still means an object."""
        names = self.types()
        if len(names) > 1 and "type" not in self.keywords:
            implied = {_TYPE_OF_KEYWORD.get(keyword) for keyword in self.keywords}
            names = [name for name in names if name in implied] or names
        return [name for name in names if name != "integer" or "number" not in names]

    def choices(self) -> list[Any] | None:
        """The values that every `enum` and `const` lists, or None if there is no list."""
        lists = [[value] for value in self.all("const")]
        lists += [values for values in self.all("enum") if isinstance(values, list)]
        if not lists:
            return None
        rest = [set(map(identity, values)) for values in lists[1:]]
        unique = {identity(value): value for value in lists[0]}
        return [value for key, value in unique.items() if all(key in keys for keys in rest)]

    def counts(self, noun: str) -> tuple[int, int | None]:
        if f"min{noun}" not in self.keywords and f"max{noun}" not in self.keywords:
            return 0, None
        lows = self._whole_numbers(f"min{noun}")
        highs = [high for high in self._whole_numbers(f"max{noun}") if high < _ENDLESS]
        return max([0, *lows]), min(highs, default=None)

    def _whole_numbers(self, keyword: str) -> list[int]:
        return [int(number) for number in map(_fraction, self.all(keyword)) if number is not None]

    def patterns(self) -> list[str]:
        found = [*self.all("pattern"), *map(format_pattern, self.all("format"))]
        return [pattern for pattern in found if isinstance(pattern, str)]

    def span(self, *, whole: bool) -> Range:
        lows = self._bounds("minimum", "exclusiveMinimum")
        highs = self._bounds("maximum", "exclusiveMaximum")
        low, above = max(lows, default=(None, False))
        high, below = min(highs, key=lambda bound: (bound[0], not bound[1]), default=(None, False))
        return Range(low, high, above, below, self._step(whole=whole))

    def _step(self, *, whole: bool) -> Fraction | None:
        """The least common multiple of all that the value must be a multiple of."""
        steps = [step for step in map(_fraction, self.all("multipleOf")) if step and step > 0]
        if whole:
            steps.append(Fraction(1))
        if not steps:
            return None
        numerator = math.lcm(*(step.numerator for step in steps))
        denominator = math.gcd(*(step.denominator for step in steps))
        return Fraction(numerator, denominator)

    def _bounds(self, inclusive: str, exclusive: str) -> list[tuple[Fraction, bool]]:
        return [
            (bound, is_open)
            for part in self.parts.values()
            for key, is_open in ((inclusive, part.get(exclusive) is True), (exclusive, True))
            if (bound := _fraction(part.get(key))) is not None
        ]

    def required(self) -> dict[str, None]:
        return {
            name: None
            for names in self.all("required")
            for name in listed(names)
            if isinstance(name, str)
        }

    def item(self, index: int) -> list[Schema]:
        return [item_at(part, index) for part in self.parts.values()]

    def member(self, name: str) -> list[Schema]:
        found = []
        for part in self.parts.values():
            own = [
                inner
                for key, inner in mapping(part.get("patternProperties")).items()
                if found_in(key, name)
            ]
            if name in mapping(part.get("properties")):
                own.append(part["properties"][name])
            found += own or [part.get("additionalProperties", True)]
        return found


class Expander:
    """Expands the schemas of one document. It owns the budgets of work and time."""

    def __init__(self, root: Schema) -> None:
        self._root = root
        self._work = 0
        self._deadline = math.inf
        self._targets: dict[str, Schema] = {}
        self._conditions: dict[int, tuple[Schema, list[list[Schema]]]] = {}

    def start_clock(self) -> None:
        """A count of parts misses what patterns cost. Processor time does not vary with load."""
        self._deadline = time.thread_time() + MAX_SECONDS

    def check_clock(self) -> None:
        if time.thread_time() > self._deadline:
            raise bad_request(
                f"The schema is too complex: compiling it takes more than {MAX_SECONDS} seconds."
            )

    def spend(self, work: int, depth: int = 0) -> None:
        self._work += work
        if depth > MAX_DEPTH:
            raise too_deep()
        if self._work > MAX_WORK:
            raise bad_request(
                f"The schema is too large: it expands to more than {MAX_WORK:,} parts."
            )

    def alternatives(self, schemas: Sequence[Schema], path: tuple[int, ...] = ()) -> list[Demands]:
        """A value fits all the schemas if it meets any one of the results."""
        return self._product(
            [self._expand(schema, path) for schema in schemas if schema is not True]
        )

    def _product(self, factors: list[list[Demands]]) -> list[Demands]:
        result = factors[0] if factors else [Demands()]
        for factor in factors[1:]:
            self.spend(sum(len(each.parts) + 1 for each in result) * len(factor))
            result = [Demands((a.parts | b.parts).values()) for a in result for b in factor]
        return result

    def _expand(self, schema: Schema, path: tuple[int, ...]) -> list[Demands]:
        self.spend(1, len(path))
        if not isinstance(schema, dict):
            return [] if schema is False else [Demands()]
        # A schema that leads back to itself without reading anything adds no values.
        if id(schema) in path or schema.get("not") in ({}, True):
            return []
        factors = [] if KEYWORDS.isdisjoint(schema) else [[Demands([schema])]]
        if not _COMBINATORS.isdisjoint(schema):
            path = (*path, id(schema))
            if "$ref" in schema:
                factors.append(self._expand(self._target(schema["$ref"]), path))
            parts = listed(schema.get("allOf"))
            factors += [self._expand(part, path) for part in parts if "if" not in mapping(part)]
            factors += self._affordable(
                [self._expand(part, path) for part in parts if "if" in mapping(part)]
            )
            for key in ("anyOf", "oneOf"):
                if branches := listed(schema.get(key)):
                    factors.append(
                        [found for branch in branches for found in self._expand(branch, path)]
                    )
            if not CONDITIONAL.isdisjoint(schema):
                factors += self._conditional(schema, path)
        return self._product(factors)

    def _conditional(self, schema: dict[str, Any], path: tuple[int, ...]) -> list[list[Demands]]:
        if id(schema) not in self._conditions:
            self._conditions[id(schema)] = schema, unions(schema)
        _, found = self._conditions[id(schema)]
        factors = [
            [each for branch in union for each in self._expand(branch, path)] for union in found
        ]
        return self._affordable(factors)

    @staticmethod
    def _affordable(factors: list[list[Demands]]) -> list[list[Demands]]:
        sizes = itertools.accumulate((len(factor) for factor in factors), operator.mul)
        return [
            factor
            for factor, size in zip(factors, sizes, strict=True)
            if size <= _CONDITIONAL_ALTERNATIVES
        ]

    def _target(self, ref: Any) -> Schema:
        if str(ref) not in self._targets:
            if (target := resolve(ref, self._root)) is None:
                raise bad_request(unresolved(ref))
            self._targets[str(ref)] = target
        return self._targets[str(ref)]

    def listed_values(self, demands: Demands) -> list[Any] | None:
        """The values of `enum` and `const` that pass the other keywords. None without a list."""
        if demands.keywords.isdisjoint(("enum", "const")):
            return None
        choices = demands.choices()
        if choices is None:
            return None
        # A long list is checked quickly where only the type could rule a value out.
        sure_types = demands.types() if demands.keywords.isdisjoint(_BEYOND_LISTS) else []
        return [
            value
            for value in choices
            if type_of(value) in sure_types or self.meets(demands, value, chosen=True)
        ]

    def admits(self, schemas: Sequence[Schema], value: Any, depth: int = 0) -> bool:
        return any(self.meets(demands, value, depth) for demands in self.alternatives(schemas))

    def meets(self, demands: Demands, value: Any, depth: int = 0, *, chosen: bool = False) -> bool:
        """Whether a value passes. `chosen` says that it came from `demands.choices()`."""
        self.spend(1, depth)
        kind = "integer" if isinstance(value, float) and value.is_integer() else type_of(value)
        choices = None if chosen else demands.choices()
        self.spend(len(choices or ()) // 16)
        if kind not in demands.types():
            return False
        if choices is not None and identity(value) not in map(identity, choices):
            return False
        if any(
            self.admits([inner], value, depth + 1)
            for inner in demands.all("not")
            if isinstance(inner, dict)
        ):
            return False
        if kind in ("integer", "number"):
            number = _fraction(value)
            return number is not None and demands.span(whole=False).holds(number)
        if kind in ("boolean", "null"):
            return True
        low, high = demands.counts(_COUNTED_IN[kind])
        if len(value) < low or (high is not None and len(value) > high):
            return False
        if kind == "string":
            if "pattern" in demands.keywords:
                self.check_clock()
            return all(
                found_in(pattern, value)
                for pattern in demands.all("pattern")
                if isinstance(pattern, str)
            )
        if kind == "array":
            return all(
                self.admits(demands.item(index), item, depth + 1)
                for index, item in enumerate(value)
            )
        fitting = (
            self.admits(demands.member(name), inner, depth + 1) for name, inner in value.items()
        )
        return demands.required().keys() <= value.keys() and all(fitting)
