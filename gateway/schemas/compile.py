"""JSON Schema to GBNF. What a grammar cannot hold is relaxed, and left to validation.

`Expander` turns a schema into alternatives, each a set of `Demands` with no combinators left. Each
of those becomes one rule. A rule is GBNF text, and None is a rule that no value fits.
"""

from collections.abc import Sequence

from gateway.chat.errors import bad_request
from gateway.schemas.ambiguity import MOST_READINGS, may_nest, readings_of
from gateway.schemas.arrays import Arrays
from gateway.schemas.constraints import Demands, Expander, too_deep
from gateway.schemas.exclusions import not_refused
from gateway.schemas.gbnf import Rules, literal
from gateway.schemas.notation import GEMMA, JSON, PYTHON, RAW, Notation
from gateway.schemas.numbers import UNBOUNDED, Range, numerals, scientific
from gateway.schemas.objects import Objects
from gateway.schemas.patterns import automaton_of
from gateway.schemas.refs import Schema
from gateway.schemas.spelling import Spelling
from gateway.schemas.strings import Strings

__all__ = ["GEMMA", "JSON", "PYTHON", "Compiler", "Notation"]

MAX_RULES = 100_000

_Key = tuple[frozenset[int], int]
"""The ids of the schema objects that apply to a value, and in how many ways it is read at once."""
_ANY_VALUE: _Key = (frozenset(), 1)


class Compiler:
    """Adds rules for the subschemas of one document.

    It owns what has been compiled so far, and so the handling of recursion. `Arrays` and `Objects`
    lay out containers, and come back here for what is in them.
    """

    def __init__(
        self, rules: Rules, root_schema: Schema, notation: Notation = JSON, *, ordered: bool
    ) -> None:
        self._rules = rules
        self._ordered = ordered
        self._readings = 1
        self._expander = Expander(root_schema)
        self._spelling = Spelling(rules, notation)
        self._unquoted = Strings(rules, RAW)
        self._arrays = Arrays(rules, self._spelling, self._expander, self._value)
        self._objects = Objects(
            rules, self._spelling, self._expander, self._value, self._check_size, ordered
        )
        self._kept_alive: list[Demands] = []  # keys are ids, which a freed schema would give up
        self._compiled: dict[_Key, str | None] = {}
        self._in_progress: set[_Key] = set()
        self._assumed_empty: set[_Key] = set()
        self._recursive_names: dict[_Key, str] = {}

    def value(self, schema: Schema) -> str:
        """A rule for one value, with no space around it."""
        self._expander.start_clock()
        try:
            rule = self._with_recursion(schema)
        except RecursionError:
            raise too_deep() from None
        if rule is None:
            raise bad_request("No value satisfies the schema.")
        return rule

    def raw_string(self, schema: Schema) -> str | None:
        """A rule for the schema's strings with no quotes or escapes. None if any text will do."""
        choices: list[str | None] = []
        self._expander.start_clock()
        for demands in self._expander.alternatives([schema]):
            values = self._expander.listed_values(demands)
            if values is not None:
                choices += [literal(value) for value in values if isinstance(value, str)]
            elif "string" in demands.types():
                patterns = demands.patterns()
                # An open end would swallow whatever closes the value.
                if not any(map(_fixes_both_ends, patterns)):
                    return None
                choices.append(self._unquoted.matching(patterns, *demands.counts("Length")))
            self._check_size()
        return self._rules.either(choices)

    def _with_recursion(self, schema: Schema) -> str | None:
        """Recursion first counts as matching nothing, which finds the schemas that can never end.

        Those that do end get a name, and are compiled again with it.
        """
        while True:
            compiled_before = dict(self._compiled)
            rule = self._value([schema])
            can_end = [
                key for key, found in self._compiled.items() if found and key in self._assumed_empty
            ]
            self._assumed_empty.clear()
            if not can_end:
                return rule
            for key in can_end:
                self._recursive_names[key] = self._rules.reserve()
            self._compiled = compiled_before

    def _value(self, schemas: Sequence[Schema]) -> str | None:
        """A rule for a value that fits all the schemas."""
        alternatives = self._expander.alternatives(schemas)
        outer, own = self._readings, readings_of(alternatives, self._expander, self._ordered)
        if own > 1 and outer > 1 and own * outer > MOST_READINGS:
            own, alternatives = 1, [Demands()]
        self._readings = own * outer
        try:
            return self._rules.either([self._rule(demands) for demands in alternatives])
        finally:
            self._readings = outer

    def _rule(self, demands: Demands) -> str | None:
        nests = bool(demands.parts) and self._readings > 1 and may_nest(demands)
        key = (frozenset(demands.parts), self._readings if nests else 1)
        if key in self._compiled:
            return self._compiled[key]
        if key == _ANY_VALUE and key not in self._recursive_names:
            self._recursive_names[key] = self._rules.reserve()  # it is known to end
        if key in self._in_progress:
            return self._reference_to(key)

        self._kept_alive.append(demands)
        self._expander.spend(1, depth=len(self._in_progress))
        self._in_progress.add(key)
        try:
            values = self._expander.listed_values(demands)
            if values is None:
                choices = [self._of_type(name, demands) for name in demands.likely_types()]
            else:
                choices = [self._spelling.constant(value) for value in values]
        finally:
            self._in_progress.remove(key)

        rule = self._rules.either(choices)
        if rule and key in self._recursive_names:
            rule = self._rules.define(self._recursive_names[key], rule)
        self._check_size()
        self._compiled[key] = rule
        return rule

    def _reference_to(self, key: _Key) -> str | None:
        """The rule for a schema that is met again inside itself."""
        if key in self._recursive_names:
            return self._recursive_names[key]
        self._assumed_empty.add(key)
        return None

    def _of_type(self, name: str, demands: Demands) -> str | None:
        match name:
            case "object":
                return self._objects.rule(demands)
            case "array":
                return self._arrays.rule(demands)
            case "string":
                low, high = demands.counts("Length")
                allowed = not_refused(demands)
                return self._spelling.strings.matching(demands.patterns(), low, high, allowed)
            case "integer" | "number":
                span = demands.span(whole=name == "integer")
                return UNBOUNDED.get(span) or self._bounded_number(span)
            case "boolean":
                return self._one_of([True, False], demands)
            case _:
                return self._one_of([None], demands)

    def _bounded_number(self, span: Range) -> str | None:
        plain = self._unquoted.matching([], 0, None, numerals(span))
        if not (pattern := scientific(span)):
            return plain
        return self._rules.either([plain, self._unquoted.matching([pattern], 0, None)])

    def _one_of(self, values: list[bool | None], demands: Demands) -> str | None:
        allowed = [value for value in values if self._expander.meets(demands, value)]
        return self._rules.either(map(self._spelling.constant, allowed))

    def _check_size(self) -> None:
        self._expander.check_clock()
        if len(self._rules) > MAX_RULES:
            raise bad_request(
                f"The schema is too large: its grammar has more than {MAX_RULES:,} rules."
            )


def _fixes_both_ends(pattern: str) -> bool:
    return pattern.startswith("^") and pattern.endswith("$") and bool(automaton_of(pattern))
