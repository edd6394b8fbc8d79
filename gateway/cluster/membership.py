"""This gateway's heartbeat. Only a gateway with a Redis URL imports it."""

import asyncio
import contextlib
import ipaddress
import logging
import socket
from typing import TYPE_CHECKING

from backends.threads import in_background
from gateway.access.caller import Caller
from gateway.access.origins import is_loopback
from gateway.apis.status import models_for
from gateway.chat.request import Json
from gateway.cluster.node import Entry
from gateway.cluster.peer_auth import PeerAuth
from gateway.cluster.registry import Registry
from gateway.store.redis_link import RedisLink, RedisUnavailable
from gateway.store.redis_state import RedisState

if TYPE_CHECKING:
    from gateway.core import Gateway

logger = logging.getLogger(__name__)
BEAT_SECONDS = 1


class Membership:
    def __init__(self, gateway: "Gateway", redis_url: str, trust: PeerAuth) -> None:
        self._gateway = gateway
        self._link = RedisLink(redis_url)
        self._entry = Entry("", trust.nonce, [])
        self.state = RedisState(self._link)
        self.registry = Registry(self._link, trust)

    @property
    def url(self) -> str:
        return self._entry.url

    async def run(self, port: int) -> None:
        # Apart, because reading model files can take longer than a lease lasts.
        listing = asyncio.create_task(self._keep_listing())
        try:
            self._entry.url = await self._own_url(port)
            logger.info("other gateways reach this one at %s", self.url)
            while True:
                with contextlib.suppress(RedisUnavailable):
                    await self.state.renew(rejoined=await self.registry.beat(self._entry))
                await asyncio.sleep(BEAT_SECONDS)
        finally:
            listing.cancel()

    async def _keep_listing(self) -> None:
        while True:
            try:
                self._entry.models = await self._own_models()
            except Exception:
                logger.exception("cannot list this gateway's models for the others")
            await asyncio.sleep(BEAT_SECONDS)

    async def _own_models(self) -> list[Json]:
        own = self._gateway.catalog.presets
        models = await models_for(self._gateway, Caller())
        return [model for model in models if model["id"] in own and not own[model["id"]].disabled]

    async def _own_url(self, port: int) -> str:
        settings = self._gateway.settings
        if url := settings.advertise_url:
            return (url if "://" in url else f"http://{url}").rstrip("/")
        host, warned = settings.host, False
        while _is_wildcard(host):
            try:
                host = await in_background(self._own_address)
            except (OSError, ValueError):
                if not warned:
                    logger.warning("Redis is away (no route to it); trying on")
                warned = True
                await asyncio.sleep(BEAT_SECONDS)
        return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"

    def _own_address(self) -> str:
        if not is_loopback(address := self._link.local_address()):
            return address
        try:
            return socket.gethostbyname(socket.gethostname())
        except OSError:
            return "127.0.0.1"

    async def close(self) -> None:
        await self.registry.leave()
        await self._link.close()


def _is_wildcard(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_unspecified
    except ValueError:
        return not host
