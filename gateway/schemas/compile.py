"""JSON Schema to GBNF. What a grammar cannot hold is relaxed, and left to validation."""

import contextlib
import functools
import json
from collections.abc import Iterable, Sequence
from typing import Any

from gateway.chat.errors import bad_request
from gateway.schemas.automaton import EVERYTHING, NOTHING, Automaton, Inexpressible, words
from gateway.schemas.constraints import KEYWORDS, MAX_DEPTH, Demands, Expander
from gateway.schemas.gbnf import EMPTY, Rules, literal
from gateway.schemas.notation import GEMMA, JSON, PYTHON, RAW, Notation
from gateway.schemas.numbers import UNBOUNDED, numerals
from gateway.schemas.patterns import automaton_of
from gateway.schemas.refs import Schema, listed, mapping
from gateway.schemas.shape import type_of
from gateway.schemas.strings import Strings

__all__ = ["GEMMA", "JSON", "PYTHON", "Compiler", "Notation"]

MAX_RULES = 100_000
_UNIQUE_CHOICES = 8  # every subset gets a rule
_COUNTED_MEMBERS = 2000  # properties times counts

# Bounded, so that a model cannot fill its answer with blanks.
_SPACE = '"" | " " | "\\n" [ \\t]{0,64}'

_BEYOND_LISTS = KEYWORDS - {"type", "enum", "const"}
_Key = frozenset[int]


class Compiler:
    """Adds rules for the subschemas of one document."""

    def __init__(
        self, rules: Rules, root_schema: Schema, notation: Notation = JSON, *, ordered: bool
    ) -> None:
        self._rules = rules
        self._notation = notation
        self._ordered = ordered
        self._expander = Expander(root_schema)
        self._strings = Strings(rules, notation)
        self._raw = Strings(rules, RAW)
        self._space = rules.add(_SPACE)
        self._comma = rules.add(f'"," {self._space}')
        self._seen: list[Demands] = []  # keys are ids, so their schemas must stay alive
        self._done: dict[_Key, str | None] = {}
        self._open: set[_Key] = set()
        self._assumed_empty: set[_Key] = set()
        self._recursive: dict[_Key, str] = {}

    def value(self, schema: Schema) -> str:
        """A rule for one value, with no space around it."""
        # Recursion first counts as matching nothing, which finds the schemas that can never end.
        # Those that do end get a name, and are compiled again with it.
        self._expander.start_clock()
        while True:
            known = dict(self._done)
            try:
                rule = self._value([schema])
            except RecursionError:
                raise bad_request(
                    f"The schema is nested too deeply: the limit is {MAX_DEPTH} levels."
                ) from None
            ending = [key for key in self._done if key in self._assumed_empty and self._done[key]]
            self._assumed_empty.clear()
            if not ending:
                break
            self._recursive |= {key: self._rules.reserve() for key in ending}
            self._done = known
        if rule is None:
            raise bad_request("No value satisfies the schema.")
        return rule

    def raw_string(self, schema: Schema) -> str | None:
        """A rule for the schema's strings without quotes or escapes, or None if it does not narrow them."""
        choices: list[str | None] = []
        self._expander.start_clock()
        for demands in self._expander.alternatives([schema]):
            if (values := self._values(demands)) is not None:
                choices += [literal(value) for value in values if isinstance(value, str)]
            elif "string" in demands.types():
                # An open end would swallow whatever closes the value.
                if not any(
                    p.startswith("^") and p.endswith("$") and automaton_of(p)
                    for p in demands.patterns()
                ):
                    return None
                choices.append(self._raw.matching(demands.patterns(), *demands.counts("Length")))
            self._check_size()
        return self._rules.either(choices)

    def _check_size(self) -> None:
        self._expander.check_clock()
        if len(self._rules) > MAX_RULES:
            raise bad_request(
                f"The schema is too large: its grammar has more than {MAX_RULES:,} rules."
            )

    def _value(self, schemas: Sequence[Schema]) -> str | None:
        return self._rules.either(
            [self._rule(demands) for demands in self._expander.alternatives(schemas)]
        )

    def _rule(self, demands: Demands) -> str | None:
        key = frozenset(demands.parts)
        if key in self._done:
            return self._done[key]
        if not key and key not in self._recursive:
            self._recursive[key] = self._rules.reserve()  # "any value" is known to end
        if key in self._open:
            if key not in self._recursive:
                self._assumed_empty.add(key)
            return self._recursive.get(key)
        self._seen.append(demands)
        self._expander.spend(1, len(self._open))
        self._open.add(key)
        try:
            if (values := self._values(demands)) is not None:
                rule = self._rules.either(map(self._constant, values))
            else:
                rule = self._rules.either(
                    [self._typed(name, demands) for name in demands.likely_types()]
                )
        finally:
            self._open.remove(key)
        if rule and key in self._recursive:
            rule = self._rules.define(self._recursive[key], rule)
        self._check_size()
        self._done[key] = rule
        return rule

    def _values(self, demands: Demands) -> list[Any] | None:
        if ("enum" not in demands.keywords and "const" not in demands.keywords) or (
            choices := demands.choices()
        ) is None:
            return None
        if demands.keywords.isdisjoint(_BEYOND_LISTS):
            types = demands.types()
            return [
                v
                for v in choices
                if type_of(v) in types or self._expander.meets(demands, v, chosen=True)
            ]
        return [value for value in choices if self._expander.meets(demands, value, chosen=True)]

    def _typed(self, name: str, demands: Demands) -> str | None:
        match name:
            case "object":
                return self._object(demands)
            case "array":
                return self._array(demands)
            case "string":
                return self._strings.matching(
                    demands.patterns(), *demands.counts("Length"), _not_listed(demands)
                )
            case "integer" | "number":
                span = demands.span(whole=name == "integer")
                return UNBOUNDED.get(span) or self._raw.matching([], 0, None, numerals(span))
        values = (True, False) if name == "boolean" else (None,)
        return self._rules.either(
            self._constant(value) for value in values if self._expander.meets(demands, value)
        )

    def _constant(self, value: Any) -> str | None:
        if isinstance(value, str):
            return self._strings.exactly(value)
        if value is None or isinstance(value, bool):
            spellings = {
                None: self._notation.null,
                True: self._notation.true,
                False: self._notation.false,
            }
            return self._rules.either(map(literal, spellings[value]))
        if isinstance(value, list):
            brackets, inside = "[]", [self._constant(item) for item in value]
        elif isinstance(value, dict):
            brackets, inside = (
                "{}",
                [self._member(self._strings.key(k), self._constant(v)) for k, v in value.items()],
            )
        else:
            return literal(json.dumps(value))
        if None in inside:
            return None
        return self._enclosed(
            brackets, f" {self._comma} ".join(filter(None, inside)), may_be_empty=not inside
        )

    def _enclosed(self, brackets: str, inside: str | None, *, may_be_empty: bool) -> str | None:
        """`inside` is never empty text, so that the two runs of space cannot meet."""
        opening, closing = map(literal, brackets)
        if not inside:
            return self._rules.add(f"{opening} {self._space} {closing}") if may_be_empty else None
        filled = self._rules.add(f"{inside} {self._space}") + "?" * may_be_empty
        return self._rules.add(f"{opening} {self._space} {filled} {closing}")

    def _member(self, key: str | None, value: str | None) -> str | None:
        return self._rules.add(f'{key} ":" {self._space} {value}') if key and value else None

    def _array(self, demands: Demands) -> str | None:
        low, high = demands.counts("Items")
        fixed = max(
            (len(listed(head)) for head in demands.all("prefixItems") + demands.all("items")),
            default=0,
        )
        # The first items are made to be the ones that `contains` asks for.
        wanted = demands.all("contains") if not fixed else []
        if wanted and (
            matches := demands.counts("Contains")[0] if "minContains" in demands.keywords else 1
        ):
            low, fixed = max(low, matches), min(matches, MAX_DEPTH)
        items: list[str] = []
        while len(items) <= fixed and len(items) != high:
            if not (
                item := self._value(
                    demands.item(len(items)) + (wanted if len(items) < fixed else [])
                )
            ):
                high = len(items)
                break
            items.append(item)
        if high is not None and high < low:
            return None
        if not items:
            return self._enclosed("[]", None, may_be_empty=True)
        if (
            True in demands.all("uniqueItems")
            and not fixed
            and (choices := self._few_choices(demands.item(0)))
        ):
            return self._enclosed("[]", self._distinct(choices, low, high), may_be_empty=not low)
        rest = ""
        if len(items) > fixed:
            most = None if high is None else high - len(items)
            rest = self._rules.repeat(f"{self._comma} {items[-1]}", max(low - len(items), 0), most)
        for index in range(len(items) - 1, 0, -1):
            rest = self._rules.add(
                f"{self._comma} {items[index]} {rest}" + f" | {EMPTY}" * (index >= low)
            )
        return self._enclosed("[]", f"{items[0]} {rest}", may_be_empty=not low)

    def _few_choices(self, schemas: Sequence[Schema]) -> list[str]:
        found: dict[str | None, None] = {}
        for demands in self._expander.alternatives(schemas):
            if (values := self._values(demands)) is None:
                return []
            found |= dict.fromkeys(map(self._constant, values))
        return list(filter(None, found)) if len(found) <= _UNIQUE_CHOICES else []

    def _distinct(self, choices: list[str], low: int, high: int | None) -> str | None:
        @functools.cache
        def one_more(left: tuple[str, ...]) -> str | None:
            count = len(choices) - len(left) + 1
            options = []
            for choice in left:
                more = (
                    None
                    if count == high
                    else one_more(tuple(other for other in left if other != choice))
                )
                if then := self._then(more, may_end=count >= low):
                    options.append(f"{choice} {then}")
            return self._rules.either(options)

        return one_more(tuple(choices))

    def _then(self, more: str | None, *, may_end: bool) -> str | None:
        return self._rules.either([more and f"{self._comma} {more}", EMPTY if may_end else None])

    def _object(self, demands: Demands) -> str | None:
        required = demands.required()
        names = {
            name: None for properties in demands.all("properties") for name in mapping(properties)
        } | required
        banned = [given[0] for given in demands.negated("required") if len(listed(given)) == 1]
        key_schemas = demands.all("propertyNames")
        members: list[tuple[str, bool]] = []
        for name in names:
            allowed = name not in banned and (
                not key_schemas or self._expander.admits(key_schemas, name)
            )
            if allowed and (
                member := self._member(self._strings.key(name), self._value(demands.member(name)))
            ):
                members.append((member, name in required))
            elif name in required:
                return None
        low, high = demands.counts("Properties")
        if high is not None and high < max(low, len(required)):
            return None
        extra = self._extra(demands, names, needed=low > len(members))
        if low > len(members) and not extra:
            return None
        counted = low > max(len(required), 1) or (
            high is not None and (bool(extra) or high < len(members))
        )
        if counted and len(members) * min(len(members), max(low, high or 0)) <= _COUNTED_MEMBERS:
            inside = self._in_order(members, extra, low, high)
        elif self._ordered:
            inside = self._in_order(members, extra, 0, None)
        else:
            inside = (
                self._rules.any_order(members, self._comma, extra, may_be_empty=False)
                if members or extra
                else None
            )
        return self._enclosed("{}", inside, may_be_empty=not required and not low)

    def _in_order(
        self, members: list[tuple[str, bool]], extra: str | None, low: int, high: int | None
    ) -> str | None:
        """At least one member, in the schema's order and with extra ones last."""
        top = max(low, 1) if high is None else high  # counts beyond this are all alike
        counts = range(min(top, len(members)) + 1)
        # For each count so far: the rule for one or more further members.
        more: dict[int, str | None] = dict.fromkeys(counts)
        for count in counts:
            if extra and count != high:
                most = None if high is None else high - count - 1
                more[count] = (
                    f"{extra} {self._rules.repeat(f'{self._comma} {extra}', max(low - count - 1, 0), most)}"
                )
        may_end = True
        for member, required in reversed(members):
            later, more = more, {}
            for count in counts:
                reached = min(count + 1, top)
                then = (
                    None
                    if count == high
                    else self._then(later.get(reached), may_end=may_end and reached >= low)
                )
                more[count] = self._rules.either(
                    [then and f"{member} {then}", None if required else later[count]]
                )
            may_end = may_end and not required
        return more[0]

    def _extra(self, demands: Demands, names: Iterable[str], *, needed: bool) -> str | None:
        """A rule for one member that `properties` does not list."""
        parts = demands.parts.values()
        others = [part.get("additionalProperties", True) for part in parts]
        patterns = list(
            dict.fromkeys(
                key for given in demands.all("patternProperties") for key in mapping(given)
            )
        )
        is_open = needed or "additionalProperties" in demands.keywords
        is_open = is_open or not (
            patterns or any(isinstance(given, dict) for given in demands.all("properties"))
        )
        is_open = is_open and False not in others + demands.all("unevaluatedProperties")
        if not is_open and not patterns:
            return None
        choices = []
        free = _other_than(tuple(names))
        with contextlib.suppress(Inexpressible):
            if key_schemas := demands.all("propertyNames"):
                free &= self._keys(key_schemas)
        for pattern in patterns:
            self._check_size()
            own = [
                mapping(p.get("patternProperties")).get(pattern, o)
                for p, o in zip(parts, others, strict=True)
            ]
            keys = free
            if (matching := automaton_of(pattern)) is not None:
                with contextlib.suppress(Inexpressible):
                    keys, free = free & matching, free & ~matching
            choices.append(self._member(self._strings.keys(keys), self._value(own)))
        if is_open:
            choices.append(self._member(self._strings.keys(free), self._value(others)))
        return self._rules.either(choices)

    def _keys(self, schemas: Sequence[Schema]) -> Automaton:
        refused = EVERYTHING
        for demands in self._expander.alternatives(schemas):
            if (values := self._values(demands)) is not None:
                keys = words(value for value in values if isinstance(value, str))
            else:
                keys = _not_listed(demands) if "string" in demands.types() else NOTHING
                for pattern in demands.patterns():
                    keys &= automaton_of(pattern) or EVERYTHING
                with contextlib.suppress(Inexpressible):
                    keys = keys.sized(*demands.counts("Length"))
            refused &= ~keys
        return ~refused


def _not_listed(demands: Demands) -> Automaton:
    values = demands.negated("const") + [
        value for values in demands.negated("enum") for value in listed(values)
    ]
    return _other_than(tuple(value for value in values if isinstance(value, str)))


@functools.lru_cache(maxsize=256)
def _other_than(texts: tuple[str, ...]) -> Automaton:
    try:
        return ~words(texts) if texts else EVERYTHING
    except Inexpressible:
        return EVERYTHING
