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
"""It changes with the voucher's format, so that nodes that cannot call each other do not try."""


class Voucher(msgspec.Struct, frozen=True):
    """One node's word on who sent one request."""

    caller: Caller
    request_id: str
    target: str
    """The method, the path and the query."""
    body_digest: str
    made: int = msgspec.field(default_factory=lambda: int(time.time()))


class PeerAuth:
    """Owns this node's nonce, and the ids of the requests whose vouchers it has accepted."""

    def __init__(self, cluster_key: str) -> None:
        self.nonce = secrets.token_hex(32)
        self._key = cluster_key.encode()
        self._redeemed: OrderedDict[str, int] = OrderedDict()

    def vouch(self, voucher: Voucher, nonce: str) -> str:
        """A header that only the node with this nonce accepts."""
        claim = base64.urlsafe_b64encode(msgspec.json.encode(voucher))
        return (self._sign(nonce, claim) + b"." + claim).decode()

    def redeem(self, header: str, target: str) -> Voucher | None:
        """A voucher is good once, so someone who sees it on the network cannot use it again.

        Its `body_digest` is still to be checked, when the body has come.
        """
        signature, _, claim = header.encode(errors="replace").partition(b".")
        if not hmac.compare_digest(signature, self._sign(self.nonce, claim)):
            return None
        try:
            voucher = msgspec.json.decode(base64.urlsafe_b64decode(claim), type=Voucher)
        except (ValueError, msgspec.DecodeError):
            return None
        now = time.time()
        while self._redeemed and now - next(iter(self._redeemed.values())) > VALID_SECONDS:
            self._redeemed.popitem(last=False)
        is_fresh = abs(now - voucher.made) <= VALID_SECONDS
        if not is_fresh or voucher.target != target or voucher.request_id in self._redeemed:
            return None
        self._redeemed[voucher.request_id] = voucher.made
        return voucher

    def seal(self, entry: bytes) -> bytes:
        """With a cluster key, writing to Redis is not enough to be sent requests."""
        return self._sign(ENTRY_SCOPE, entry) + b"." + entry

    def unseal(self, sealed: bytes) -> bytes | None:
        signature, _, entry = sealed.partition(b".")
        return entry if hmac.compare_digest(signature, self._sign(ENTRY_SCOPE, entry)) else None

    def _sign(self, scope: str, message: bytes) -> bytes:
        key = hmac.digest(self._key, scope.encode(), "sha256")
        return hmac.digest(key, message, "sha256").hex().encode()
