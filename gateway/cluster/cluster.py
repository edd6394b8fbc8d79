"""This gateway among others: which of them serves a request. With no Redis there are no others."""

import logging
import random
from collections.abc import Mapping
from typing import TYPE_CHECKING

from gateway.access.caller import Caller
from gateway.chat.conversation import conversation_key
from gateway.chat.errors import GatewayError
from gateway.chat.request import Json
from gateway.cluster.node import Node
from gateway.cluster.peer_auth import PEER_HEADER, PeerAuth
from gateway.presets.model import Preset
from gateway.routing.policy import State
from gateway.store.state import MemoryState, SharedState
from gateway.web.peer_proxy import HopFailed, PeerProxy

if TYPE_CHECKING:
    from gateway.cluster.membership import Membership
    from gateway.core import Gateway
    from gateway.web.responder import Responder

logger = logging.getLogger(__name__)
AFFINITY_SECONDS = 3600


class Cluster:
    def __init__(self, gateway: "Gateway") -> None:
        settings = gateway.settings
        self.state: SharedState = MemoryState()
        self._gateway = gateway
        self._trust = PeerAuth(
            settings.cluster_key.get_secret_value() if settings.cluster_key else ""
        )
        self._hops = PeerProxy(settings.hang_seconds)
        self._member: Membership | None = None
        self._nodes: Mapping[str, Node] = {}
        if settings.redis_url:
            from gateway.cluster import membership

            try:
                self._member = membership.Membership(
                    gateway, settings.redis_url.get_secret_value(), self._trust
                )
            except ValueError:
                # The error itself can quote the password.
                raise SystemExit(
                    "The Redis URL must look like redis://:PASSWORD@host:6379/0."
                ) from None
            self.state, self._nodes = self._member.state, self._member.registry.nodes

    async def run(self, port: int) -> None:
        if self._member:
            await self._member.run(port)

    async def close(self) -> None:
        if self._member:
            await self._member.close()
            await self._hops.close()

    def peer_caller(self, headers: Mapping[str, str]) -> Caller | None:
        """The original caller, if another gateway of the cluster sent this request."""
        voucher = headers.get(PEER_HEADER)
        return self._trust.caller(voucher) if voucher and self._member else None

    def remote_models(self) -> list[Json]:
        """The models that only other nodes have."""
        own = self._gateway.catalog.presets
        offers = [
            offer
            for node in self._nodes.values()
            for offer in node.offers.values()
            if offer.name not in own
        ]
        best = {
            offer.name: offer.listing for offer in sorted(offers, key=lambda offer: offer.loaded)
        }
        return [best[name] for name in sorted(best)]

    async def relay(self, http: "Responder", raw: bytes, body: Json) -> bool:
        """Have another node answer, or return False if it is for this one to answer or refuse."""
        if not self._member or not self._nodes:
            return False
        asked = body.get("model") or http.query("model")
        # Even a hop that we cannot verify is the last, so stale entries make no loop.
        if not isinstance(asked, str) or any(
            name == PEER_HEADER.encode() for name, _ in http.scope["headers"]
        ):
            return False
        # A name on any node beats a pattern.
        for patterns in (False, True):
            own = (
                self._gateway.catalog.find(asked)
                if patterns
                else self._gateway.catalog.named(asked)
            )
            offers = [
                (node, offer)
                for node in self._nodes.values()
                if (offer := node.find(asked, patterns))
            ]
            if own or offers:
                break
        if not offers:
            return False
        name = own.name if own else min((offer.name != asked, offer.name) for _, offer in offers)[1]
        if not http.caller.may_use(name):
            raise GatewayError(
                403, f"This key may not use {name!r}.", code="model_not_allowed", param="model"
            )
        nodes = [node for node, offer in offers if offer.name == name]
        if not nodes:
            return False
        here = own if own and not own.disabled else None
        key = conversation_key(name, body) if here or nodes[1:] else None
        home = (await self.state.get(key) or b"").decode(errors="replace") if key else ""
        order = self._ranked(name, nodes, here, home, self._member.url)
        for node in order:
            if key:
                await self.state.put(
                    key, (node.url if node else self._member.url).encode(), AFFINITY_SECONDS
                )
            http.trace.relayed = node is not None
            if not node:
                return False
            http.trace.model = name
            try:
                voucher = self._trust.vouch(http.caller, node.nonce)
                await self._hops.forward(http, node.url, voucher, raw, last_hope=node is order[-1])
                return True
            except HopFailed as failure:
                logger.warning(
                    "request %s was not served at %s: %s", http.trace.id, node.url, failure
                )
        raise GatewayError(502, f"No gateway that has {name!r} answers.", code="node_lost")

    def _ranked(
        self, name: str, nodes: list[Node], here: Preset | None, home: str, own_url: str
    ) -> list[Node | None]:
        """Best first, with None for this node: healthy, the conversation's home, loaded, near, least busy."""

        def rank(node: Node | None) -> tuple[float, ...]:
            if node:
                suspect, busy = self._hops.doubts(node.url), self._hops.running[node.url]
                return (
                    suspect,
                    node.url != home,
                    not node.offers[name].loaded,
                    busy,
                    random.random(),
                )
            assert here
            deployment = self._gateway.pool.deployment(here.worker)
            return (
                bool(deployment.failure),
                own_url != home,
                deployment.state is not State.LOADED,
                -1,
            )

        return sorted([*nodes, None] if here else nodes, key=rank)
