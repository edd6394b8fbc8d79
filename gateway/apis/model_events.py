"""/models/sse: each change of a model's status, as llama-server's router reports it."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import partial

from litestar import get
from litestar.di import NamedDependency

from gateway.chat.request import Json
from gateway.models import Models
from gateway.routing.pool import Pool
from gateway.web import sse
from gateway.web.responder import STREAM_HEADERS, Responder, responding

POLL_SECONDS = 1
"""The pool reports loads at once. An edit of the presets and a shutdown are found by polling."""
POLLS_PER_HEARTBEAT = 15


@get("/models/sse", summary="Follow the models' status, as a stream")
@responding
async def follow_models(
    http: NamedDependency[Responder],
    models: NamedDependency[Models],
    pool: NamedDependency[Pool],
    draining: NamedDependency[asyncio.Event],
) -> None:
    def statuses() -> dict[str, str]:
        presets = models.catalog.presets.values()
        return {p.name: models.status(p)["value"] for p in presets if http.caller.may_use(p.name)}

    def differs(known: dict[str, str]) -> bool:
        return statuses() != known

    async def events() -> AsyncIterator[bytes]:
        known, quiet = statuses(), 0
        yield sse.COMMENT
        while not draining.is_set():
            with suppress(TimeoutError):
                async with asyncio.timeout(POLL_SECONDS):
                    await pool.until(partial(differs, known))
            changes = _changes(known, known := statuses())
            quiet = 0 if changes else (quiet + 1) % POLLS_PER_HEARTBEAT
            if not quiet:
                yield b"".join(map(sse.data_event, changes)) or sse.COMMENT

    await http.read_bytes()
    await http.pass_on(200, {"content-type": "text/event-stream"} | STREAM_HEADERS, events())


def _changes(before: dict[str, str], now: dict[str, str]) -> list[Json]:
    changes: list[Json] = [
        {"model": name, "event": "model_status", "data": {"status": status}}
        for name, status in now.items()
        if before.get(name, status) != status
    ]
    if before.keys() != now.keys():
        changes.append({"model": "*", "event": "models_reload"})
    return changes


ROUTES = [follow_models]
