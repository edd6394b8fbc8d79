"""This gateway among others: which of them serves a request. With no Redis there are no others."""

import random
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, cast

from gateway.access.caller import Caller
from gateway.chat.request import Json
from gateway.cluster.node import Node
from gateway.cluster.peer_auth import Claims, PeerAuth
from gateway.cluster.peers import Peers
from gateway.models import ListedModel, Models, not_allowed
from gateway.presets.model import Preset
from gateway.routing.policy import State
from gateway.settings import Settings
from gateway.store.state import MemoryState, SharedState

if TYPE_CHECKING:
    from gateway.cluster.membership import Membership

AFFINITY_SECONDS = 3600


@dataclass(frozen=True)
class Route:
    model: str
    """The preset's own name."""
    nodes: list[Node | None]
    """Best first, with None for this one."""
    affinity_key: str | None


class Cluster:
    """Owns this gateway's membership, and the state that the members share."""

    def __init__(self, settings: Settings, models: Models) -> None:
        self.store: SharedState = MemoryState(settings.stored_responses_mib << 20)
        self.peers = Peers()
        self._models = models
        key = settings.cluster_key
        self._auth = PeerAuth(key.get_secret_value() if key else "")
        self._member: Membership | None = None
        self._nodes: Mapping[str, Node] = {}
        if settings.redis_url:
            from gateway.cluster import membership  # Spares a lone gateway the Redis client.

            self._member = membership.Membership(settings, models, self._auth)
            self.store, self._nodes = self._member.state, self._member.registry.nodes

    @property
    def has_peers(self) -> bool:
        return bool(self._nodes)

    async def run(self) -> None:
        if self._member:
            await self._member.run()

    async def close(self) -> None:
        if self._member:
            await self._member.close()

    def sign(self, claims: Claims, node: Node) -> str:
        return self._auth.sign(claims, node.nonce)

    def verify(self, header: str, target: str) -> Claims | None:
        """None unless another gateway of the cluster made this header for this request."""
        return self._auth.verify(header, target) if self._member else None

    def remote_models(self, caller: Caller) -> list[ListedModel]:
        """The caller's models that only other nodes have."""
        own = self._models.catalog.presets
        offers = [offer for node in self._nodes.values() for offer in node.offers.values()]
        loaded_last = sorted(offers, key=lambda offer: offer.loaded)
        best = {offer.name: offer.listing for offer in loaded_last if offer.name not in own}
        return [_listed_for(caller, best[name]) for name in sorted(best) if caller.may_use(name)]

    def remote_model(self, asked: str, caller: Caller) -> ListedModel | None:
        """The model that a client means by this name, if only other nodes have it."""
        name = self.name_meant(asked)
        return next((model for model in self.remote_models(caller) if model["id"] == name), None)

    def name_meant(self, asked: str) -> str | None:
        """The own name of the model that would answer, on whichever node."""
        return self._resolve(asked)[1]

    async def route(self, asked: str, caller: Caller, conversation: str | None) -> Route | None:
        """None if no other node has the model."""
        own, name = self._resolve(asked)
        # The body keeps the client's name, so a node must take that to mean the same model.
        offers = {node: node.find(asked) for node in self._nodes.values()}
        nodes = [node for node, offer in offers.items() if offer and offer.name == name]
        if name is None or not nodes:
            return None
        if not caller.may_use(name):
            raise not_allowed(name)
        here = own if own and not own.disabled else None
        candidates: list[Node | None] = [*nodes, None] if here else [*nodes]
        key, affinity = None, ""
        if conversation and len(candidates) > 1:
            key = f"affinity:{name}:{conversation}"
            affinity = (await self.store.get(key) or b"").decode(errors="replace")

        def rank(node: Node | None) -> tuple[bool, bool, bool, int, float]:
            """Healthy, then where the conversation was, then loaded, then near, then least busy."""
            moves = self._url_of(node) != affinity
            if node:
                suspect, running = self.peers.is_suspect(node.url), self.peers.running[node.url]
                return suspect, moves, not node.offers[name].loaded, running, random.random()
            assert here
            deployment = self._models.deployment(here)
            return bool(deployment.failure), moves, deployment.state is not State.LOADED, -1, 0

        return Route(name, sorted(candidates, key=rank), key)

    async def remember(self, route: Route, node: Node | None) -> None:
        """Send the conversation's next turn to this node too, which has its prompt cache."""
        if route.affinity_key:
            await self.store.put(
                route.affinity_key, self._url_of(node).encode(), AFFINITY_SECONDS, "affinity"
            )

    def _resolve(self, asked: str) -> tuple[Preset | None, str | None]:
        """Our preset of that name, if any, and the model's own name. A name beats a pattern."""
        catalog = self._models.catalog
        for patterns, find in ((False, catalog.named), (True, catalog.find)):
            if own := find(asked):
                return own, own.name
            offers = (node.find(asked, patterns) for node in self._nodes.values())
            if names := [offer.name for offer in offers if offer]:
                return None, asked if asked in names else min(names)
        return None, None

    def _url_of(self, node: Node | None) -> str:
        assert self._member
        return node.url if node else self._member.url


def _listed_for(caller: Caller, listing: Json) -> ListedModel:
    """A worker is named after one of its models, which may be one that the caller may not see."""
    if not caller.may_use(listing["worker"]):
        listing = listing | {"worker": listing["id"]}
    # Not converted, which would drop the fields that a newer node adds.
    return cast("ListedModel", listing)
