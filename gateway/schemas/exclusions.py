"""All strings but a few. Where that is too costly to express, all strings."""

import functools

from gateway.schemas.automaton import EVERYTHING, Automaton, Inexpressible, words
from gateway.schemas.constraints import Demands
from gateway.schemas.refs import listed


def not_refused(demands: Demands) -> Automaton:
    """The strings that no `not` lists."""
    refused = demands.negated("const")
    for values in demands.negated("enum"):
        refused += listed(values)
    return other_than(tuple(value for value in refused if isinstance(value, str)))


@functools.lru_cache(maxsize=256)
def other_than(texts: tuple[str, ...]) -> Automaton:
    if not texts:
        return EVERYTHING
    try:
        return ~words(texts)
    except Inexpressible:
        return EVERYTHING
