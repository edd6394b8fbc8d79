"""Chooses among a model's placements, by what the other models have or are about to take."""

from collections import Counter
from collections.abc import Mapping, Sequence

from backends.hardware.memory import HOST
from backends.placement.plan import Placement
from gateway.routing.deployment import Deployment


def best_placement(
    on_all_cards: Placement,
    others: Sequence[Deployment],
    capacity: Mapping[str, int],
    may_have_company: bool,
) -> Placement:
    """One card is preferred, since it leaves the others to other models and is no slower."""
    taken = _held_by(others)
    pinned = _held_by([other for other in others if other.spec.pin])

    def fits(placement: Placement, held: Mapping[str, int]) -> bool:
        return all(
            held[pool] + need + placement.margins.get(pool, 0) <= capacity[pool]
            for pool, need in placement.needs.items()
            if pool != HOST and held[pool]
        )

    def merit(placement: Placement) -> tuple[bool, bool, bool, int, int]:
        is_single = placement is not on_all_cards
        pools = placement.needs.keys() - {HOST}
        # Memory that other programs hold cannot be freed by an eviction.
        is_free = all(placement.needs[pool] <= capacity[pool] for pool in pools)
        is_worth_it = is_single and (placement.fits_context or may_have_company)
        neighbours = sum(taken[pool] for pool in pools)
        rank = 2 if is_worth_it else 0 if is_single else 1
        return is_free, fits(placement, taken), fits(placement, pinned), rank, -neighbours

    return max([*on_all_cards.single_cards, on_all_cards], key=merit)


def _held_by(deployments: Sequence[Deployment]) -> Counter[str]:
    held: Counter[str] = Counter()
    for deployment in deployments:
        for _ in deployment.replicas:
            held.update(deployment.needs)
    return held
