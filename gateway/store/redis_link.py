"""The connection to Redis. After a failure, calls fail at once until a heartbeat gets through."""

import asyncio
import logging
import math
import socket
from pathlib import Path
from typing import Any

from redis.asyncio import BlockingConnectionPool, Redis
from redis.credentials import CredentialProvider
from redis.exceptions import ResponseError

logger = logging.getLogger(__name__)
PREFIX = "llama-gateway:"
PATIENCE_SECONDS = 1.0
LEASE_MS = 5000
"""How long a node's entry and holds outlast its last heartbeat."""
# Redis's clock, so that the nodes' own need not agree.
NOW = "local t = redis.call('TIME') local now = t[1] * 1000 + math.floor(t[2] / 1000) "


def milliseconds(seconds: float) -> int:
    return max(math.ceil(seconds * 1000), 1)


class PasswordFile(CredentialProvider):
    """It is read for each new connection, because Redis may restart with another password."""

    def __init__(self, path: str, user: str | None) -> None:
        self._path = Path(path)
        self._user = user

    def get_credentials(self) -> tuple[str] | tuple[str, str]:
        password = self._path.read_text("utf-8-sig").rstrip("\n")
        return (self._user, password) if self._user else (password,)

    async def get_credentials_async(self) -> tuple[str] | tuple[str, str]:
        return self.get_credentials()


class RedisUnavailable(Exception):
    """Redis did not answer, or refused the command."""


class RedisLink:
    """Owns the connections, and the knowledge of whether Redis is up."""

    def __init__(self, url: str) -> None:
        # Redis before 6 knows only protocol 2.
        self._pool = BlockingConnectionPool.from_url(url, max_connections=32, protocol=2)
        options = self._pool.connection_kwargs
        if path := options.pop("password_file", None):
            options["credential_provider"] = PasswordFile(path, options.pop("username", None))
        self._redis: Any = Redis(connection_pool=self._pool)
        self._up: bool | None = None
        self._refusal = ""

    async def run(
        self, script: str, keys: list[str], *args: bytes | str | int, probe: bool = False
    ) -> Any:
        """Run a Lua script. While Redis is away only a `probe` is tried; success brings it back."""
        names = [(PREFIX + key).encode(errors="replace") for key in keys]
        return await self.call("EVAL", script, len(names), *names, *args, probe=probe)

    async def command(self, name: str, key: str, *args: bytes | str | int) -> Any:
        return await self.call(name, (PREFIX + key).encode(errors="replace"), *args)

    async def call(self, *words: bytes | str | int, probe: bool = False) -> Any:
        if self._up is False and not probe:
            raise RedisUnavailable
        try:
            async with asyncio.timeout(PATIENCE_SECONDS):
                answer = await self._redis.execute_command(*words)
        except ResponseError as error:
            if (kind := type(error).__name__) != self._refusal:
                logger.warning(
                    "Redis refused %s (%s); using this gateway's memory for it", words[0], kind
                )
            self._refusal = kind
            raise RedisUnavailable from None
        except Exception as error:
            # Only the type, since the message can quote parts of the URL.
            if self._up is not False:
                logger.warning(
                    "Redis is away (%s); limits are per gateway until it is back",
                    type(error).__name__,
                )
            self._up = False
            raise RedisUnavailable from None
        if probe and not self._up:
            logger.info("joined the cluster through Redis")
            self._up = True
        return answer

    def local_address(self) -> str:
        """Our address on the network that leads to Redis. It blocks, and raises OSError."""
        host = self._pool.connection_kwargs.get("host", "localhost")
        family, kind, _, _, address = socket.getaddrinfo(host, 6379, type=socket.SOCK_DGRAM)[0]
        with socket.socket(family, kind) as route:
            route.connect(address)  # picks a route and sends nothing
            return str(route.getsockname()[0])

    async def close(self) -> None:
        self._up = False
        await self._pool.disconnect()
