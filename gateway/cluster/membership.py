"""This gateway's heartbeat. Only a gateway with a Redis URL imports it."""

import asyncio
import contextlib
import ipaddress
import logging
import socket
from urllib.parse import urlsplit

from backends.threads import in_background
from gateway.access.caller import Caller
from gateway.access.origins import is_loopback
from gateway.chat.request import Json
from gateway.cluster.node import Entry
from gateway.cluster.peer_auth import PeerAuth
from gateway.cluster.registry import Registry
from gateway.models import Models
from gateway.settings import Settings
from gateway.store.redis_link import RedisLink, RedisUnavailable
from gateway.store.redis_state import RedisState

logger = logging.getLogger(__name__)
BEAT_SECONDS = 1


class Membership:
    """Owns the link to Redis, and this node's entry there."""

    def __init__(self, settings: Settings, models: Models, auth: PeerAuth) -> None:
        assert settings.redis_url
        self._settings = settings
        self._models = models
        try:
            self._link = RedisLink(settings.redis_url.get_secret_value())
        except ValueError:
            # The error itself can quote the password.
            raise SystemExit(
                "The Redis URL must look like redis://:PASSWORD@host:6379/0."
            ) from None
        self._entry = Entry("", auth.nonce, [])
        self.state = RedisState(self._link, settings.stored_responses_mib << 20)
        self.registry = Registry(self._link, auth)

    @property
    def url(self) -> str:
        return self._entry.url

    async def run(self) -> None:
        # A task of its own, because our entry could expire while model files are being read.
        listing = asyncio.create_task(self._keep_listing())
        try:
            self._entry.url = await self._own_url()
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
        presets = self._models.catalog.presets.values()
        usable = [preset for preset in presets if not preset.disabled]
        listed = await self._models.describe(usable, Caller())
        return [dict(model) for model in listed]

    async def _own_url(self) -> str:
        settings = self._settings
        if url := settings.advertise_url:
            url = (url if "://" in url else f"{settings.scheme}://{url}").rstrip("/")
            return url if urlsplit(url).path else url + settings.api_prefix
        host, warned = settings.host, False
        while _is_wildcard(host):
            try:
                host = await in_background(self._own_address)
            except (OSError, ValueError):
                if not warned:
                    logger.warning("Redis is away (no route to it); trying on")
                warned = True
                await asyncio.sleep(BEAT_SECONDS)
        return settings.url_at(host)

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
