"""Who serves what: this node's expiring entry in Redis, and the others' last known entries."""

import contextlib
import logging
import time

import msgspec

from gateway.cluster.node import Entry, Node
from gateway.cluster.peer_auth import PeerAuth
from gateway.store.redis_link import LEASE_MS, NOW, RedisLink, RedisUnavailable

logger = logging.getLogger(__name__)
KEYS = ["nodes", "leases"]
BEAT = f"""{NOW}
for _, url in ipairs(redis.call('ZRANGEBYSCORE', KEYS[2], '-inf', now)) do
  redis.call('HDEL', KEYS[1], url)
end
redis.call('ZREMRANGEBYSCORE', KEYS[2], '-inf', now)
local new = redis.call('HSET', KEYS[1], ARGV[1], ARGV[2])
redis.call('ZADD', KEYS[2], now + {LEASE_MS}, ARGV[1])
for _, key in ipairs(KEYS) do redis.call('PEXPIRE', key, {LEASE_MS}) end
return {{new, redis.call('HGETALL', KEYS[1])}}
"""


class Registry:
    def __init__(self, link: RedisLink, auth: PeerAuth) -> None:
        self.nodes: dict[str, Node] = {}
        self._link = link
        self._auth = auth
        self._url = ""
        self._seen: dict[str, bytes] = {}
        self._complete_at = 0.0

    async def beat(self, own: Entry) -> bool:
        """Renew our entry and read the others. Returns whether Redis had lost our entry."""
        self._url = own.url
        signed = self._auth.sign_entry(msgspec.json.encode(own))
        new, flat = await self._link.run(BEAT, KEYS, own.url, signed, probe=True)
        entries = {
            url.decode(errors="replace"): entry
            for url, entry in zip(flat[::2], flat[1::2], strict=True)
        }
        del entries[own.url]
        if new:
            # Redis has probably lost the other nodes too, so give them time to come back.
            self._complete_at = time.monotonic() + LEASE_MS / 1000
        for url, entry in entries.items():
            if entry != self._seen.get(url):
                self._read(url, entry)
        if time.monotonic() >= self._complete_at:
            for url in self._seen.keys() - entries.keys():
                del self._seen[url]
                if self.nodes.pop(url, None):
                    logger.info("the gateway at %s has left", url)
        return bool(new)

    def _read(self, url: str, signed: bytes) -> None:
        try:
            node = Node(msgspec.json.decode(self._auth.verify_entry(signed) or b"", type=Entry))
        except (msgspec.DecodeError, KeyError, TypeError):
            if self.nodes.pop(url, None) or url not in self._seen:
                logger.warning(
                    "ignoring the gateway at %r: its cluster key or version differs", url
                )
        else:
            if url not in self.nodes:
                logger.info("found a gateway at %s", url)
            self.nodes[url] = node
        self._seen[url] = signed

    async def leave(self) -> None:
        with contextlib.suppress(RedisUnavailable):
            await self._link.command("HDEL", KEYS[0], self._url)
