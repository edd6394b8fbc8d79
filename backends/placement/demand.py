"""How much of each memory pool a model asks for, and how much of that it can be given."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from backends.hardware.memory import GIB, HOST, MIB, Memory

GPU_CONTEXT = 256 * MIB
"""What a driver takes on each card for a process. No log line shows it."""
FOR_NEIGHBOURS = 2 * GIB
"""A context that would fill a card gives up this much, above its floor, to other models.

Otherwise it and a small one, such as an embedding model, would keep evicting each other.
"""


@dataclass(frozen=True)
class Demand:
    """Bytes by memory pool with every layer where the settings put it, before any is moved."""

    least: Mapping[str, int]
    """With the smallest context that llama.cpp may pick."""
    most: Mapping[str, int]
    """With the model's whole context."""

    def on_one_card(self, pool: str) -> "Demand":
        return Demand(_gathered(self.least, pool), _gathered(self.most, pool))


def rooms(memory: Mapping[str, Memory], margins: Mapping[str, int]) -> dict[str, int]:
    """The bytes that a model may take of each GPU that it has to itself."""
    return {
        pool: max(size.total - margins.get(pool, 0) - GPU_CONTEXT, 0)
        for pool, size in memory.items()
        if pool != HOST
    }


def fits(sizes: Mapping[str, int], room: Mapping[str, int]) -> bool:
    return all(size <= room[pool] for pool, size in sizes.items() if pool != HOST)


def granted(demand: Demand, room: Mapping[str, int], overflows: bool) -> dict[str, int]:
    """Bytes by memory pool for a load that has nothing else in its way.

    `overflows` says that what a GPU cannot hold goes to the host.
    """
    needs = Counter({HOST: demand.most[HOST]})
    for pool in demand.least.keys() - {HOST}:
        least, most = demand.least[pool], demand.most[pool]
        if most <= room[pool]:
            part = most
        elif least <= room[pool]:
            part = max(least, room[pool] - FOR_NEIGHBOURS)
        else:
            part = room[pool] if overflows else least
            needs[HOST] += least - part
        needs[pool] = part + GPU_CONTEXT
    return dict(needs)


def _gathered(sizes: Mapping[str, int], pool: str) -> dict[str, int]:
    return {HOST: sizes[HOST], pool: sum(sizes.values()) - sizes[HOST]}
