"""Bounds the work that a grammar can cost a worker.

llama.cpp keeps one stack for each way in which the text so far could be read. Where two
alternatives of a schema begin alike, everything nested in them is read twice, and in a recursive
schema that doubles at each level. A worker's other requests wait meanwhile. So containers that
would be read in too many ways at once may hold any JSON, and are left to validation.
"""

from collections import Counter
from collections.abc import Hashable, Sequence

from gateway.schemas.constraints import Demands, Expander, identity
from gateway.schemas.refs import mapping

MOST_READINGS = 64
ANY_START = None


def readings_of(alternatives: Sequence[Demands], expander: Expander, ordered: bool) -> int:
    """The most alternatives that could be open at once when a nested container begins."""
    if len(alternatives) < 2:
        return 1
    containers = [each for each in alternatives if each.choices() is None]
    arrays = sum("array" in each.likely_types() for each in containers)
    objects = [each for each in containers if "object" in each.likely_types()]
    starts = Counter(start for each in objects for start in _starts(each, expander, ordered))
    unknown = starts.pop(ANY_START, 0)
    return max(1, arrays, unknown + max(starts.values(), default=0))


def _starts(demands: Demands, expander: Expander, ordered: bool) -> set[Hashable]:
    """The ways in which an object can get as far as a nested container.

    Objects that have none in common are told apart before that.
    """
    names = [name for given in demands.all("properties") for name in mapping(given)]
    has_other_keys = any(map(bool, demands.all("additionalProperties"))) or (
        {} in demands.all("additionalProperties") or "patternProperties" in demands.keywords
    )
    if not names or has_other_keys:
        return {ANY_START}
    members = {name: expander.alternatives(demands.member(name)) for name in names}
    if ordered and names[0] in demands.required():
        constants = [each.choices() for each in members[names[0]]]
        if None not in constants:  # A tag such as `"type": "circle"` comes first.
            return {(names[0], identity(value)) for values in constants for value in values or ()}
    return {name for name in names if any(map(may_nest, members[name]))}


def may_nest(demands: Demands) -> bool:
    return demands.choices() is None and not {"array", "object"}.isdisjoint(demands.likely_types())
