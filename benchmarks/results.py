"""Samples, taken in turns until they show on which side of its target a row is."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from statistics import covariance, fmean, variance
from typing import Any

DIRECT, ROUTER, LITELLM = "llama-server", "router", "LiteLLM"
OLLAMA, OURS = "Ollama", "llama-gateway"

# The counts of rounds at which a row is judged, each with Student's t for a 99% interval. A look
# errs to a given side once in 200, so these ten give a wrong verdict at most once in 20.
LOOKS = {
    3: 9.925,
    4: 5.841,
    6: 4.032,
    8: 3.499,
    12: 3.106,
    16: 2.947,
    24: 2.807,
    32: 2.744,
    48: 2.685,
    64: 2.656,
}

Samples = dict[str, list[float]]
Sampler = Callable[[int], Samples]
"""Gives each peer's figures from at least that many rounds."""


class Verdict(Enum):
    MET = "met"
    MISSED = "missed"
    UNRESOLVED = "unresolved"


@dataclass(frozen=True)
class Target:
    name: str
    work: str
    unit: str
    against: str | None
    """The peer that ours is divided by. Without one, the bound is on our own figure."""
    bound: float
    at_least: bool = False
    seconds: float = 40
    """The time allowed for adding rounds."""
    exact: bool = False
    """It counts something that is the same every time, so it takes one round."""
    details: tuple[tuple[str, str], ...] = ()
    """The name and unit of each figure among the samples that is not a peer's."""

    def verdict(self, low: float, high: float) -> Verdict:
        if self.at_least:
            met, missed = low >= self.bound, high < self.bound
        else:
            met, missed = high <= self.bound, low > self.bound
        if met:
            return Verdict.MET
        return Verdict.MISSED if missed else Verdict.UNRESOLVED


@dataclass(frozen=True)
class Part:
    """Rows that share their servers."""

    targets: Sequence[Target]
    start: Callable[[Path], AbstractContextManager[Mapping[Target, Sampler]]]


@dataclass(frozen=True)
class Row:
    target: Target
    samples: Samples

    @property
    def rounds(self) -> int:
        return len(self.samples[OURS])

    @property
    def ratio(self) -> float:
        return fmean(self.samples[OURS]) / fmean(self._base)

    @property
    def interval(self) -> tuple[float, float]:
        if self.target.exact:
            return self.ratio, self.ratio
        return ratio_interval(self.samples[OURS], self._base)

    @property
    def verdict(self) -> Verdict:
        return self.target.verdict(*self.interval)

    @property
    def _base(self) -> list[float]:
        return self.samples[self.target.against] if self.target.against else [1.0] * self.rounds


class Rounds:
    """Measures every peer once a round, and keeps the rounds for the next row that needs them."""

    def __init__(
        self,
        peers: Mapping[str, Any],
        measure: Callable[[Any], Any],
        warm_up: bool = True,
    ) -> None:
        self._peers = peers
        self._measure = measure
        self._cold = warm_up
        self._taken: dict[str, list[Any]] = {name: [] for name in peers}

    def __call__(self, count: int) -> dict[str, list[Any]]:
        names = list(self._peers)
        if self._cold:
            for peer in self._peers.values():
                self._measure(peer)
            self._cold = False
        for turn in range(len(self._taken[names[0]]), count):
            # Each round starts with another peer, so that drift in the machine favours none.
            first = turn % len(names)
            for name in names[first:] + names[:first]:
                self._taken[name].append(self._measure(self._peers[name]))
        return {name: list(taken) for name, taken in self._taken.items()}

    def field(self, field: str) -> Sampler:
        """One figure of a measurement that has several."""
        return lambda count: {
            name: [getattr(one, field) for one in taken] for name, taken in self(count).items()
        }


def ratio_interval(ours: Sequence[float], theirs: Sequence[float]) -> tuple[float, float]:
    """Fieller's interval for the ratio of two means, from paired rounds.

    It holds each r for which the mean of `ours - r * theirs` cannot be told from zero. So drift
    that moves both sides cancels, and our figure may be negative, as added latency can be.
    """
    spread = LOOKS[len(ours)] ** 2 / len(ours)
    square = fmean(theirs) ** 2 - spread * variance(theirs)
    if square <= 0:  # The divisor itself cannot be told from zero.
        return -math.inf, math.inf
    cross = fmean(ours) * fmean(theirs) - spread * covariance(ours, theirs)
    constant = fmean(ours) ** 2 - spread * variance(ours)
    reach = math.sqrt(max(cross**2 - square * constant, 0))
    return (cross - reach) / square, (cross + reach) / square


def settle(
    target: Target,
    sampler: Sampler,
    most_rounds: int = max(LOOKS),
    clock: Callable[[], float] = time.monotonic,
) -> Row:
    """Add rounds until there is a verdict, or the next look would pass a cap."""
    if target.exact:
        return Row(target, sampler(1))
    began = clock()
    rounds_before = len(sampler(0)[OURS])
    warm = clock()
    row = Row(target, sampler(min(LOOKS)))
    for look in LOOKS:
        if look <= row.rounds:
            continue
        if row.verdict is not Verdict.UNRESOLVED or look > most_rounds:
            break
        now = clock()
        round_seconds = (now - warm) / max(row.rounds - rounds_before, 1)
        if now - began + round_seconds * (look - row.rounds) > target.seconds:
            break
        row = Row(target, sampler(look))
    return row
