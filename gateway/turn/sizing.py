"""Counts a prompt whose worker is slow to say how large it is."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from backends.errors import BackendError
from backends.progress import PromptProgress
from gateway.turn.claims import FRAME_TOKENS
from gateway.turn.task import Task

PATIENCE_SECONDS = 0.5
"""Most prompts are reported on sooner, and so cost no count."""


@contextmanager
def sizing(task: Task, progress: PromptProgress) -> Iterator[None]:
    """llama-server is silent while others' prompts fill its batch, and the Python engine always."""

    async def count() -> None:
        await asyncio.sleep(PATIENCE_SECONDS)
        if progress.size or not (counter := task.claim().count):
            return
        with suppress(BackendError):  # The turn itself reports what is wrong with the worker.
            progress.counted = await counter(task.worker) - FRAME_TOKENS

    counting = asyncio.create_task(count())
    try:
        yield
    finally:
        counting.cancel()
