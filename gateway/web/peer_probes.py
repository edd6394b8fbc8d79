"""Notices a gateway that has frozen, or vanished, while it has requests of ours."""

import asyncio
import errno
from collections.abc import Callable

import httpx

PROBE_SECONDS = 1
UNREACHABLE = (errno.EHOSTUNREACH, errno.ENETUNREACH)


class PeerProbes:
    """Owns one probe at a time for each node, however many requests it has."""

    def __init__(self, client: Callable[[], httpx.AsyncClient], hang_seconds: float) -> None:
        self._client = client
        self._hang_seconds = hang_seconds
        self._running: dict[str, asyncio.Task[bool]] = {}

    async def until_frozen(self, url: str) -> None:
        while True:
            if url not in self._running:
                self._running[url] = asyncio.create_task(self._is_alive(url))
            if not await asyncio.shield(self._running[url]):
                return

    def close(self) -> None:
        for probe in self._running.values():
            probe.cancel()

    async def _is_alive(self, url: str) -> bool:
        try:
            await asyncio.sleep(PROBE_SECONDS)
            async with asyncio.timeout(self._hang_seconds):
                await self._client().get(f"{url}/health")
        except (TimeoutError, httpx.TimeoutException):
            return False
        except httpx.HTTPError as error:
            # A node that is draining refuses connections and still finishes its answers.
            return not _is_unreachable(error)
        finally:
            del self._running[url]
        return True


def _is_unreachable(error: BaseException | None) -> bool:
    while error:
        if isinstance(error, OSError) and error.errno in UNREACHABLE:
            return True
        error = error.__cause__ or error.__context__
    return False
