"""The sending half of one HTTP exchange."""

import asyncio
from collections.abc import Awaitable, Callable

from gateway.chat.request import Json


class ClientStalled(Exception):
    """The client has stopped reading."""


class Output:
    """Writes the response, and gives up on a stalled client. `before_end` runs before the end."""

    def __init__(
        self,
        send: Callable[[Json], Awaitable[None]],
        timeout_seconds: float,
        before_end: Callable[[], Awaitable[None]],
    ) -> None:
        self.started = False
        self.writes = 0
        self._send = send
        self._timeout_seconds = timeout_seconds
        self._before_end = before_end

    async def start(self, status: int, headers: dict[str, str]) -> None:
        self.started = True
        lines = [(name.encode(), value.encode()) for name, value in headers.items()]
        await self._send({"type": "http.response.start", "status": status, "headers": lines})

    async def write(self, data: bytes, last: bool = False) -> None:
        if last:
            await self._before_end()
        elif not data:
            return
        self.writes += 1
        try:
            async with asyncio.timeout(self._timeout_seconds):
                await self._send(
                    {"type": "http.response.body", "body": data, "more_body": not last}
                )
        except TimeoutError:
            raise ClientStalled from None

    async def whole(self, status: int, headers: dict[str, str], body: bytes) -> None:
        await self.start(status, headers | {"content-length": str(len(body))})
        await self.write(body, last=True)
