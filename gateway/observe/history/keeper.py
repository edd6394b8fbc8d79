"""Writes records to the database in the background, so that no request waits for a disk."""

import asyncio
import logging
import secrets
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial

from backends.threads import in_background
from gateway.observe.history.database import DISK_SECONDS, FAULTS, Database, Row
from gateway.observe.history.redaction import redacted
from gateway.observe.records import Figures, Query, interrupted_figures_of
from gateway.observe.trace import Trace

logger = logging.getLogger(__name__)
GATHER_SECONDS = 0.1
"""The pause after a write, in which the records for the next one gather."""
TICK_SECONDS = 1
"""How often running requests are written, and a write that failed is tried again."""
TIDY_SECONDS = 3600
MAX_WAITING = 5000


class History:
    """Owns the records that wait to be written. It raises nothing that the disk causes."""

    def __init__(self, database: Database, preset_name: Callable[[str], str]) -> None:
        self._database = database
        self._preset_name = preset_name
        self._run = secrets.token_hex(8)
        self._waiting: dict[str, Row] = {}
        self._has_news = asyncio.Event()
        self._writing: asyncio.Task[None] | None = None
        self._write_error: str | None = None

    def add(self, figures: Figures, turned_away: bool) -> None:
        self._waiting[figures["id"]] = Row(redacted(figures, self._preset_name), turned_away)
        if len(self._waiting) > MAX_WAITING:
            del self._waiting[next(iter(self._waiting))]
        self._has_news.set()

    async def search(self, query: Query) -> tuple[list[Figures], str | None]:
        """The records that fit, and why some may be missing."""
        search = partial(self._database.search, query, self._run, time.time())
        try:
            async with asyncio.timeout(DISK_SECONDS):
                return await in_background(search), self._write_error
        except FAULTS as error:
            return [], self._describe("read", error)

    async def keep_writing(self, running: Callable[[], Iterable[Trace]]) -> None:
        """A running request is written as interrupted, until its end replaces that record."""
        next_tick = 0.0
        while True:
            self._has_news.clear()
            unfinished = []
            if time.monotonic() >= next_tick:
                next_tick = time.monotonic() + TICK_SECONDS
                unfinished = [self._unfinished(trace) for trace in running()]
            self._writing = asyncio.create_task(self._write(unfinished))
            await asyncio.shield(self._writing)
            await asyncio.sleep(TICK_SECONDS if self._write_error else GATHER_SECONDS)
            with suppress(TimeoutError):
                async with asyncio.timeout(next_tick - time.monotonic()):
                    await self._has_news.wait()

    async def close(self) -> None:
        """Call it once `keep_writing` is cancelled. An earlier write must not undo the last."""
        with suppress(TimeoutError):
            async with asyncio.timeout(DISK_SECONDS):
                if self._writing:
                    await self._writing
                await self._write([])

    def _unfinished(self, trace: Trace) -> Row:
        return Row(redacted(interrupted_figures_of(trace), self._preset_name), running_in=self._run)

    async def _write(self, unfinished: list[Row]) -> None:
        ended = dict(self._waiting)
        if not (rows := [*unfinished, *ended.values()]):
            return
        try:
            await in_background(partial(self._database.write, rows, time.time()))
        except FAULTS as error:
            if not self._write_error:
                logger.warning("%s Requests are served as usual.", self._describe("written", error))
            self._write_error = self._describe("written", error)
            return
        if self._write_error:
            logger.info("the history of requests is written again")
        self._write_error = None
        self._waiting = {id: row for id, row in self._waiting.items() if ended.get(id) is not row}

    def _describe(self, verb: str, error: Exception) -> str:
        cause = str(error) or "the disk does not answer"
        return f"The history of requests in {self._database.path} cannot be {verb}: {cause}."


async def keep_tidy(database: Database) -> None:
    while True:
        with suppress(*FAULTS):  # The next write reports it.
            await in_background(lambda: database.tidy(time.time()))
        await asyncio.sleep(TIDY_SECONDS)
