"""The requests with which a llama-server's states are made, saved and restored."""

import itertools
import string
from collections.abc import Callable
from contextlib import aclosing
from typing import Any

import msgspec

from backends.errors import WorkerLost, worker_fault
from backends.workers.connection import Connection, Json

NO_REPLY = {
    "n_predict": 0,
    "stream": True,
    "return_progress": True,  # With reports, a long prompt does not count as a stall.
    "response_fields": ["stop", "tokens_evaluated", "timings"],
}
Listener = Callable[[Json], None]
"""Gets each of llama-server's `prompt_progress` reports."""


class Slots:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._letters = itertools.cycle(string.ascii_letters)

    def letter_other_than(self, character: str) -> str:
        return next(letter for letter in self._letters if letter != character)

    async def prime(self, content: Any, fields: Json, listener: Listener) -> int:
        """Process a prompt and generate nothing. Returns how many tokens the slot then holds.

        The worker makes a checkpoint four tokens before the end, so it does not matter whether a
        longer prompt would end the same text with other tokens.
        """
        body = NO_REPLY | fields | {"prompt": content}
        async with aclosing(self._connection.stream("/completion", body)) as reads:
            async for payloads in reads:
                for chunk in map(msgspec.json.decode, payloads):
                    if error := chunk.get("error"):
                        raise worker_fault(error.get("code", 500), error)
                    if report := chunk.get("prompt_progress"):
                        listener(report)
                    if chunk.get("stop"):
                        listener(_report_from(chunk["timings"]))
                        return int(chunk["tokens_evaluated"])
        raise WorkerLost("its answer broke off")

    async def step_back(self, body: Json, fields: Json, listener: Listener) -> None:
        """Process a request's prompt with another last token, so that the slot does not hold it.

        Before build 12651, llama-server aborts on a prompt that a recurrent model holds whole.
        """
        content = body.get("prompt")
        if "messages" in body:
            if not all(isinstance(message.get("content"), str) for message in body["messages"]):
                return  # Its media cannot be sent to /completion from here.
            content = (await self._connection.call("/apply-template", body))["prompt"]
        if isinstance(content, dict):
            text = content["prompt_string"]
            content = content | {"prompt_string": text[:-1] + self.letter_other_than(text[-1:])}
        elif content and (tokens := await self.tokens_of(content)):
            content = [*tokens[:-1], 0 if tokens[-1] else 1]
        if content:
            await self.prime(content, fields, listener)

    async def tokens_of(self, content: Any) -> list[int]:
        if isinstance(content, dict):
            content = content["prompt_string"]
        body = {"content": content, "add_special": True}
        return list((await self._connection.call("/tokenize", body))["tokens"])

    async def act(self, slot: int | None, action: str, filename: str = "") -> Json:
        """`action` is save, restore or erase."""
        path = f"/slots/{slot}?action={action}"
        return dict(await self._connection.call(path, {"filename": filename}))


def _report_from(timings: Json) -> Json:
    """The last report on a prompt, from the timings at the end of an answer."""
    cached = max(timings.get("cache_n", 0), 0)
    total = cached + timings["prompt_n"]
    return {"total": total, "cache": cached, "processed": total, "time_ms": timings["prompt_ms"]}
