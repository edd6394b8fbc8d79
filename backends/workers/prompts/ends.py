"""Keeps a prompt from ending exactly where a recurrent model's state does.

A worker processes at least one token of every prompt. Build 9222 takes that token back without
looking for a checkpoint, which a recurrent state does not allow, and aborts.
"""

from collections import deque
from contextlib import suppress
from typing import Any

import msgspec

from backends.errors import WorkerRefused
from backends.workers.connection import Connection, Json
from backends.workers.prompts.slots import Slots

REMEMBERED = 256


class ExactEnds:
    """Owns the hashes of the prompts after which the worker's state has not moved on."""

    def __init__(self, connection: Connection, slots: Slots) -> None:
        self._connection = connection
        self._slots = slots
        self._unanswered: deque[int] = deque(maxlen=REMEMBERED)

    def note_unanswered(self, body: Json) -> None:
        """The last token of a reply is never processed, so one token counts as no answer."""
        self._unanswered.append(_hash_of(body))

    async def step_back(self, body: Json, continues_a_reply: bool) -> None:
        """Before `body` is sent, make the state part from its prompt, if it may end with it."""
        if not (continues_a_reply or (self._unanswered and _hash_of(body) in self._unanswered)):
            return
        with suppress(WorkerRefused):  # The turn itself reports it.
            if prompt := await self._prompt_of(body):
                await self._slots.part_before_the_end(prompt)

    async def _prompt_of(self, body: Json) -> Any:
        if "messages" not in body:
            return body.get("prompt")
        if all(isinstance(message.get("content"), str) for message in body["messages"]):
            return (await self._connection.call("/apply-template", body))["prompt"]
        return None  # Its media cannot be sent to /completion from here.


def _hash_of(body: Json) -> int:
    return hash(msgspec.json.encode(body.get("messages") or body.get("prompt")))
