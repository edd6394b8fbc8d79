"""Rules for objects."""

import contextlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gateway.schemas.automaton import EVERYTHING, NOTHING, Automaton, Inexpressible, words
from gateway.schemas.constraints import Demands, Expander
from gateway.schemas.exclusions import not_refused, other_than
from gateway.schemas.gbnf import GrowingChoice, Rules
from gateway.schemas.patterns import automaton_of
from gateway.schemas.refs import Schema, listed, mapping
from gateway.schemas.spelling import Spelling

_COUNTED_MEMBERS = 2000  # properties times counts


class Member(NamedTuple):
    rule: str
    required: bool


@dataclass(frozen=True)
class Objects:
    """An object is the members that its schema names, and extra ones where it allows them."""

    rules: Rules
    spelling: Spelling
    expander: Expander
    value: Callable[[Sequence[Schema]], str | None]
    """Compiles a value that fits all the given schemas."""
    check_size: Callable[[], None]
    ordered: bool
    """Members keep the schema's order."""

    def rule(self, demands: Demands) -> str | None:
        required = demands.required()
        names = _keys_of(demands, "properties") | required
        banned = _banned_names(demands)
        members: list[Member] = []
        for name in names:
            member = None
            if name not in banned and self._is_valid_name(demands, name):
                key = self.spelling.strings.key(name)
                member = self.spelling.member(key, self.value(demands.member(name)))
            if member:
                members.append(Member(member, name in required))
            elif name in required:
                return None

        low, high = demands.counts("Properties")
        if high is not None and high < max(low, len(required)):
            return None
        needs_extra = low > len(members)
        extra = self._extra(demands, names, is_open=_is_open(demands, needs_extra=needs_extra))
        if needs_extra and not extra:
            return None
        inside = self._arranged(members, extra, low, high)
        return self.spelling.enclosed("{}", inside, may_be_empty=not required and low == 0)

    def _is_valid_name(self, demands: Demands, name: str) -> bool:
        schemas = demands.all("propertyNames")
        return not schemas or self.expander.admits(schemas, name)

    def _arranged(
        self, members: list[Member], extra: str | None, low: int, high: int | None
    ) -> str | None:
        """At least one member. Only a fixed order lets a grammar count them."""
        required_count = len([member for member in members if member.required])
        could_be_too_few = low > max(required_count, 1)
        could_be_too_many = high is not None and (extra is not None or high < len(members))
        highest_count = min(len(members), max(low, high or 0))
        affordable = len(members) * highest_count <= _COUNTED_MEMBERS

        if (could_be_too_few or could_be_too_many) and affordable:
            return self._in_order(members, extra, low, high)
        if self.ordered:
            return self._in_order(members, extra, 0, None)
        if members or extra:
            return self.rules.any_order(members, self.spelling.comma, extra, may_be_empty=False)
        return None

    def _in_order(
        self, members: list[Member], extra: str | None, low: int, high: int | None
    ) -> str | None:
        """At least one member, in the schema's order and with extra ones last.

        It is built from the end. `more[count]` is the choice of one or more further members, when
        `count` have been written.
        """
        top = max(low, 1) if high is None else high  # counts beyond this are all alike
        counts = range(min(top, len(members)) + 1)
        more = {count: GrowingChoice(self.rules) for count in counts}
        for count in counts:
            if extra and count != high:
                rest = self.spelling.further_entries(extra, written=count + 1, low=low, high=high)
                more[count].add(f"{extra} {rest}")

        rest_is_optional = True
        for member in reversed(members):
            later = {count: choice.rule() for count, choice in more.items()}
            for count in counts:
                if member.required:
                    more[count].clear()
                if count != high:
                    reached = min(count + 1, top)
                    may_end = rest_is_optional and reached >= low
                    if after := self.spelling.after_entry(later.get(reached), may_end=may_end):
                        more[count].add(f"{member.rule} {after}")
            if member.required:
                rest_is_optional = False
        return more[0].rule()

    def _extra(self, demands: Demands, names: Iterable[str], *, is_open: bool) -> str | None:
        """A rule for one member that `properties` does not list."""
        patterns = _keys_of(demands, "patternProperties")
        if not is_open and not patterns:
            return None
        free = other_than(tuple(names))
        if name_schemas := demands.all("propertyNames"):
            with contextlib.suppress(Inexpressible):
                free &= self._valid_names(name_schemas)

        strings = self.spelling.strings
        choices = []
        for pattern in patterns:
            self.check_size()
            matching, free = _split(free, pattern)
            schemas = _pattern_schemas(demands, pattern)
            choices.append(self.spelling.member(strings.keys(matching), self.value(schemas)))
        if is_open:
            schemas = demands.all("additionalProperties")
            choices.append(self.spelling.member(strings.keys(free), self.value(schemas)))
        return self.rules.either(choices)

    def _valid_names(self, schemas: Sequence[Schema]) -> Automaton:
        refused = EVERYTHING
        for demands in self.expander.alternatives(schemas):
            refused &= ~self._strings_meeting(demands)
        return ~refused

    def _strings_meeting(self, demands: Demands) -> Automaton:
        values = self.expander.listed_values(demands)
        if values is not None:
            return words(value for value in values if isinstance(value, str))
        strings = not_refused(demands) if "string" in demands.types() else NOTHING
        for pattern in demands.patterns():
            strings &= automaton_of(pattern) or EVERYTHING
        with contextlib.suppress(Inexpressible):
            strings = strings.sized(*demands.counts("Length"))
        return strings


def _keys_of(demands: Demands, keyword: str) -> dict[str, None]:
    """In the schema's order, and each once."""
    return {key: None for given in demands.all(keyword) for key in mapping(given)}


def _banned_names(demands: Demands) -> list[str]:
    """`{"not": {"required": ["a"]}}` bans `a`. With two names it bans neither alone."""
    return [names[0] for names in demands.negated("required") if len(listed(names)) == 1]


def _is_open(demands: Demands, *, needs_extra: bool) -> bool:
    """Whether the model may make keys up. A schema that describes its keys has to ask for that."""
    if False in demands.all("additionalProperties") + demands.all("unevaluatedProperties"):
        return False
    if needs_extra or "additionalProperties" in demands.keywords:
        return True
    return not _keys_of(demands, "properties") and not _keys_of(demands, "patternProperties")


def _pattern_schemas(demands: Demands, pattern: str) -> list[Schema]:
    """What each part demands of a member whose key matches the pattern."""
    return [
        mapping(part.get("patternProperties")).get(pattern, part.get("additionalProperties", True))
        for part in demands.parts.values()
    ]


def _split(keys: Automaton, pattern: str) -> tuple[Automaton, Automaton]:
    """The keys that match, and those that do not. If we cannot tell, both are all of them."""
    matching = automaton_of(pattern)
    if matching is None:
        return keys, keys
    try:
        return keys & matching, keys & ~matching
    except Inexpressible:
        return keys, keys
