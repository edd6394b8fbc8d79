"""How gateways know each other. No secret and no client's key travels between them."""

import base64
import hmac
import secrets
import time
from collections import OrderedDict

import msgspec

from gateway.access.caller import Caller

PEER_HEADER = "x-llama-gateway-peer"
VALID_SECONDS = 300
"""Also how far the nodes' clocks may differ."""
ENTRY_SCOPE = "entry 2"
"""Change it with the format of `Claims`, so that nodes of two versions ignore each other."""


class Claims(msgspec.Struct, frozen=True):
    """What a node states, and signs, about a request that it passes to another."""

    caller: Caller
    request_id: str
    target: str
    """The method, the path and the query."""
    body_digest: str
    made: int = msgspec.field(default_factory=lambda: int(time.time()))


class PeerAuth:
    """Owns this node's nonce, and the ids of the requests whose claims it has accepted."""

    def __init__(self, cluster_key: str) -> None:
        self.nonce = secrets.token_hex(32)
        self._key = cluster_key.encode()
        self._accepted: OrderedDict[str, int] = OrderedDict()

    def sign(self, claims: Claims, nonce: str) -> str:
        """A header that only the node with this nonce accepts."""
        payload = base64.urlsafe_b64encode(msgspec.json.encode(claims))
        return (self._signature(nonce, payload) + b"." + payload).decode()

    def verify(self, header: str, target: str) -> Claims | None:
        """Each header is accepted once, so someone who sees it on the network cannot replay it.

        The caller must still check `body_digest`, once the body has arrived.
        """
        signature, _, payload = header.encode(errors="replace").partition(b".")
        if not hmac.compare_digest(signature, self._signature(self.nonce, payload)):
            return None
        try:
            claims = msgspec.json.decode(base64.urlsafe_b64decode(payload), type=Claims)
        except (ValueError, msgspec.DecodeError):
            return None
        now = time.time()
        while self._accepted and now - next(iter(self._accepted.values())) > VALID_SECONDS:
            self._accepted.popitem(last=False)
        is_fresh = abs(now - claims.made) <= VALID_SECONDS
        if not is_fresh or claims.target != target or claims.request_id in self._accepted:
            return None
        self._accepted[claims.request_id] = claims.made
        return claims

    def sign_entry(self, entry: bytes) -> bytes:
        """With a cluster key, writing to Redis is not enough to be sent requests."""
        return self._signature(ENTRY_SCOPE, entry) + b"." + entry

    def verify_entry(self, signed: bytes) -> bytes | None:
        signature, _, entry = signed.partition(b".")
        return (
            entry if hmac.compare_digest(signature, self._signature(ENTRY_SCOPE, entry)) else None
        )

    def _signature(self, scope: str, message: bytes) -> bytes:
        key = hmac.digest(self._key, scope.encode(), "sha256")
        return hmac.digest(key, message, "sha256").hex().encode()
