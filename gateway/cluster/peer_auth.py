"""How gateways know each other. No secret and no client's key travels between them."""

import base64
import hmac
import secrets
import time

import msgspec

from gateway.access.caller import Caller

PEER_HEADER = "x-llama-gateway-peer"
VALID_SECONDS = 300
"""Also how far the nodes' clocks may differ."""


class PeerAuth:
    def __init__(self, cluster_key: str) -> None:
        self.nonce = secrets.token_hex(32)
        self._key = cluster_key.encode()

    def vouch(self, caller: Caller, nonce: str) -> str:
        """A header that only the node with this nonce accepts."""
        claim = base64.urlsafe_b64encode(msgspec.json.encode((int(time.time()), caller)))
        return (self._sign(nonce, claim) + b"." + claim).decode()

    def caller(self, header: str) -> Caller | None:
        signature, _, claim = header.encode(errors="replace").partition(b".")
        if not hmac.compare_digest(signature, self._sign(self.nonce, claim)):
            return None
        try:
            made, caller = msgspec.json.decode(
                base64.urlsafe_b64decode(claim), type=tuple[int, Caller]
            )
        except (ValueError, msgspec.DecodeError):
            return None
        return caller if abs(time.time() - made) <= VALID_SECONDS else None

    def seal(self, entry: bytes) -> bytes:
        """With a cluster key, writing to Redis is not enough to be sent requests."""
        return self._sign("entry", entry) + b"." + entry

    def unseal(self, sealed: bytes) -> bytes | None:
        signature, _, entry = sealed.partition(b".")
        return entry if hmac.compare_digest(signature, self._sign("entry", entry)) else None

    def _sign(self, scope: str, message: bytes) -> bytes:
        key = hmac.digest(self._key, scope.encode(), "sha256")
        return hmac.digest(key, message, "sha256").hex().encode()
