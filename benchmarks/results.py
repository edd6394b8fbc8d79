"""Samples, taken in turns, and the target that each row is held to."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from statistics import median
from typing import TypeVar

from benchmarks.peers import OURS

T = TypeVar("T")
Samples = dict[str, list[float]]


def interleaved(peers: Mapping[str, T], measure: Callable[[T], float], repeats: int, warm_up: bool = True) -> Samples:
    """Each round starts with another peer, so that drift in the machine favours none."""
    names = list(peers)
    samples: Samples = {name: [] for name in names}
    for name in names if warm_up else ():
        measure(peers[name])
    for turn in range(repeats):
        for name in names[turn % len(names) :] + names[: turn % len(names)]:
            samples[name].append(measure(peers[name]))
    return samples


@dataclass(frozen=True)
class Row:
    work: str
    unit: str
    samples: Samples
    against: str | float
    """The peer, or the fixed figure, that ours is divided by."""
    target: float
    at_least: bool = False

    @property
    def ratio(self) -> float:
        base = median(self.samples[self.against]) if isinstance(self.against, str) else self.against
        return median(self.samples[OURS]) / base

    @property
    def met(self) -> bool:
        return self.ratio >= self.target if self.at_least else self.ratio <= self.target
