"""Rules for arrays."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from gateway.schemas.constraints import MAX_DEPTH, Demands, Expander
from gateway.schemas.gbnf import EMPTY, Rules
from gateway.schemas.refs import Schema, listed
from gateway.schemas.spelling import Spelling

_UNIQUE_CHOICES = 8  # every subset gets a rule


@dataclass(frozen=True)
class Arrays:
    """An array is a head, in which each place has its own schema, and then one item repeated."""

    rules: Rules
    spelling: Spelling
    expander: Expander
    value: Callable[[Sequence[Schema]], str | None]
    """Compiles a value that fits all the given schemas."""

    def rule(self, demands: Demands) -> str | None:
        low, high = demands.counts("Items")
        head_size = _tuple_size(demands)
        contained: list[Schema] = []
        if head_size == 0 and (matches := _matches_needed(demands)):
            # The first items are made to be the ones that `contains` asks for.
            contained = demands.all("contains")
            head_size = min(matches, MAX_DEPTH)
            low = max(low, matches)

        items: list[str] = []
        for index in range(head_size + 1):
            if index == high:
                break
            schemas = demands.item(index)
            if index < head_size:
                schemas += contained
            item = self.value(schemas)
            if not item:
                high = index  # nothing fits this place, so the array ends before it
                break
            items.append(item)

        if high is not None and high < low:
            return None
        if not items:
            inside = None
        elif head_size == 0 and (choices := self._few_unique_choices(demands)):
            inside = self._distinct(choices, low, high)
        else:
            inside = self._in_order(items, head_size, low, high)
        return self.spelling.enclosed("[]", inside, may_be_empty=low == 0)

    def _in_order(self, items: list[str], head_size: int, low: int, high: int | None) -> str:
        """At least one item. It is built from the end, since each rule names the next."""
        rest = ""
        last_repeats = len(items) > head_size
        if last_repeats:
            rest = self.spelling.further_entries(items[-1], written=len(items), low=low, high=high)
        for index in reversed(range(1, len(items))):
            body = f"{self.spelling.comma} {items[index]} {rest}"
            if index >= low:
                body += f" | {EMPTY}"
            rest = self.rules.add(body)
        return f"{items[0]} {rest}"

    def _few_unique_choices(self, demands: Demands) -> list[str]:
        """The rule for each possible item, if none may repeat and a grammar can see to that."""
        if True not in demands.all("uniqueItems"):
            return []
        found: dict[str | None, None] = {}
        for alternative in self.expander.alternatives(demands.item(0)):
            values = self.expander.listed_values(alternative)
            if values is None:
                return []
            found |= dict.fromkeys(map(self.spelling.constant, values))
        if len(found) > _UNIQUE_CHOICES:
            return []
        return [rule for rule in found if rule]

    def _distinct(self, choices: list[str], low: int, high: int | None) -> str | None:
        """At least one of the choices, and none of them twice."""

        @functools.cache
        def one_or_more(unused: tuple[str, ...]) -> str | None:
            count = len(choices) - len(unused) + 1
            options = []
            for choice in unused:
                others = tuple(other for other in unused if other != choice)
                more = None if count == high else one_or_more(others)
                if rest := self.spelling.after_entry(more, may_end=count >= low):
                    options.append(f"{choice} {rest}")
            return self.rules.either(options)

        return one_or_more(tuple(choices))


def _tuple_size(demands: Demands) -> int:
    heads = demands.all("prefixItems") + demands.all("items")
    return max((len(listed(head)) for head in heads), default=0)


def _matches_needed(demands: Demands) -> int:
    """How many items must fit `contains`."""
    if "contains" not in demands.keywords:
        return 0
    if "minContains" not in demands.keywords:
        return 1
    fewest, _ = demands.counts("Contains")
    return fewest
