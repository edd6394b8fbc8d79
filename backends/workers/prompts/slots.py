"""The requests with which a llama-server's states are made, moved and saved."""

import asyncio
import itertools
import math
import string
from contextlib import aclosing, suppress
from pathlib import Path
from typing import Any

import msgspec

from backends.errors import BackendError, WorkerLost, WorkerRefused, worker_fault
from backends.workers.connection import Connection, Json
from backends.workers.prompts.prompt import Prompt

MOST_TO_REDO = 1100
"""Tokens. A worker that holds a state goes back less than this to reach a checkpoint."""
AFTER_THE_LAST_CHECKPOINT = 4
"""Tokens of a prompt. The checkpoint before that one is a micro-batch earlier."""
ERASE_SECONDS = 2
"""If another turn has taken the slot, the worker would erase it only after that turn."""
_NO_REPLY = {"n_predict": 0, "response_fields": ["id_slot", "stop", "tokens_evaluated", "timings"]}


class StateGone(BackendError):
    """The worker does not hold what we thought, and would have to compute it."""


class Slots:
    def __init__(self, connection: Connection, has_sliding_window: bool) -> None:
        self._has_sliding_window = has_sliding_window
        self._connection = connection
        self._spares = itertools.cycle(string.ascii_letters)

    async def prime(self, prompt: Prompt, length: int) -> Json:
        """Have a checkpoint made just before `length`, and return the timings.

        The worker makes one a few tokens before a prompt's end, so how the end is tokenized does
        not matter. A spare letter follows, because build 9222 aborts on a prompt that ends exactly
        at a checkpoint.
        """
        spare = next(letter for letter in self._spares if letter != prompt.text[length])
        return dict((await self._follow(prompt.for_worker(length, spare)))["timings"])

    async def part_before_the_end(self, content: Any) -> None:
        """Process a prompt with another last token, so that the real one needs a checkpoint."""
        if isinstance(content, dict):
            text = content["prompt_string"]
            spare = next(letter for letter in self._spares if letter != text[-1:])
            await self._follow(content | {"prompt_string": text[:-1] + spare})
        elif tokens := await self.tokens_of(content):
            await self._follow([*tokens[:-1], 0 if tokens[-1] else 1])

    async def clear(self) -> int:
        """An unrelated token makes the worker put idle states aside. Returns the slot it took."""
        slot = int((await self._process([0]))["id_slot"])
        # Build 9222 can bring a sliding window back only into a cache that is quite empty.
        if self._has_sliding_window:
            with suppress(WorkerRefused, TimeoutError):
                async with asyncio.timeout(ERASE_SECONDS):
                    await self._connection.call(f"/slots/{slot}?action=erase", {})
        return slot

    async def tokens_of(self, content: Any) -> list[int]:
        if isinstance(content, dict):
            content = content["prompt_string"]
        body = {"content": content, "add_special": True}
        return list((await self._connection.call("/tokenize", body))["tokens"])

    async def bring_to_slot(self, content: Any) -> tuple[int, int]:
        """Make a slot hold exactly this prompt, which the worker has. Returns it and its tokens.

        It names no slot, since build 9222 would then not look in its memory.
        """
        last = await self._follow(content, MOST_TO_REDO)
        return last["id_slot"], last["tokens_evaluated"]

    async def _follow(self, content: Any, most_to_process: float = math.inf) -> Json:
        """Process a prompt with reports of progress, so that a long one is no stall."""
        body = _NO_REPLY | {"prompt": content, "stream": True, "return_progress": True}
        async with aclosing(self._connection.stream("/completion", body)) as reads:
            async for payloads in reads:
                for chunk in map(msgspec.json.decode, payloads):
                    progress = chunk.get("prompt_progress")
                    if progress and progress["total"] - progress["cache"] > most_to_process:
                        raise StateGone("the worker no longer has it")
                    if chunk.get("stop"):
                        return dict(chunk)
                    if error := chunk.get("error"):
                        raise worker_fault(error.get("code", 500), error)
        raise WorkerLost("its answer broke off")

    async def save(self, slot: int, file: Path) -> int:
        """Returns the number of tokens saved."""
        return int((await self._act(slot, "save", file))["n_saved"])

    async def restore(self, slot: int, file: Path) -> None:
        await self._act(slot, "restore", file)

    async def files_keep_checkpoints(self, scratch: Path) -> bool:
        """Whether a restored recurrent state can be continued from before its end."""
        tokens = list(range(10, 42))
        slot = (await self._process(tokens))["id_slot"]
        await self.save(slot, scratch)
        await self.restore(slot, scratch)
        return bool((await self._process([*tokens[:-2], 1, 2]))["timings"]["cache_n"] > 0)

    async def _process(self, content: Any) -> Json:
        return dict(await self._connection.call("/completion", _NO_REPLY | {"prompt": content}))

    async def _act(self, slot: int, action: str, file: Path) -> Json:
        path = f"/slots/{slot}?action={action}"
        return dict(await self._connection.call(path, {"filename": file.name}))
