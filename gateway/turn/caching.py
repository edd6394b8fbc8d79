"""Each kind of request's prompt, as the prompt cache takes it."""

import hashlib
import zlib
from contextlib import suppress
from dataclasses import replace

import msgspec

from backends.errors import WorkerRefused
from backends.workers.prompts.policy import WORTH_A_FILE
from backends.workers.prompts.prompt import Prompt
from backends.workers.worker import Worker
from gateway.access.caller import Caller
from gateway.chat.request import ChatRequest
from gateway.dialects.forwarded.generation import chat_body
from gateway.dialects.rendered.completion import Completion
from gateway.prompt.boundaries import OPENING_CHARACTERS


def as_asked(prompt: Prompt, request: ChatRequest, caller: Caller) -> Prompt:
    """With its owner, and with what the request says about slots and the cache."""
    fields, owner = request.fields, caller.cache_owner
    if "lora" in fields:  # A state is valid only under the adapters that it was made with.
        owner += hashlib.sha256(msgspec.json.encode(fields["lora"])).hexdigest()
    slot = int(fields.get("id_slot", -1))
    return replace(
        prompt,
        owner=owner,
        is_private=caller.has_neighbours,
        slot=slot if slot >= 0 else None,
        may_reuse=fields.get("cache_prompt") is not False,
    )


def plain_prompt(text: str) -> Prompt:
    """Its end may be an opening of the reply, which the next prompt does not repeat."""
    stable = max(len(text) - OPENING_CHARACTERS, len(text) // 2)
    return Prompt(text, lambda length, suffix: text[:length] + suffix, stable, stable)


def opaque_prompt(content: object) -> Prompt:
    """For a prompt whose text we cannot see. What it is made of still tells it from others."""
    return replace(plain_prompt(msgspec.json.encode(content).decode()), for_worker=None)


def rendered_prompt(completion: Completion) -> Prompt:
    boundaries = completion.plan.boundaries
    return Prompt(
        _with_media_told_apart(completion),
        lambda length, suffix: completion.prompt([(suffix, None)], length),
        boundaries.stable,
        boundaries.asked,
        boundaries.starts,
        is_first_turn=not any(said.by_model for said in completion.plan.footprint.messages),
    )


async def forwarded_prompt(worker: Worker, request: ChatRequest, completion: Completion) -> Prompt:
    """The worker's own rendering, if that is worth a request."""
    body = chat_body(request, completion.plan)
    can_save = worker.prompts and worker.prompts.parking
    if can_save and not completion.media and completion.plan.footprint.size >= WORTH_A_FILE:
        with suppress(WorkerRefused):  # The turn itself reports it.
            return plain_prompt((await worker.connection.call("/apply-template", body))["prompt"])
    return opaque_prompt([body.get("tools"), body["messages"]])


def _with_media_told_apart(completion: Completion) -> str:
    """A worker's marker is the same for every image, and new at each load. Places stay the same."""
    text, marker = completion.plan.prompt, completion.media_marker
    for data in completion.media:
        checksum = f"{zlib.crc32(data.encode()):08x}"
        text = text.replace(marker, checksum.ljust(len(marker))[: len(marker)], 1)
    return text
