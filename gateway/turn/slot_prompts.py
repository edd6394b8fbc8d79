"""Each kind of request's prompt, in the form that a worker's cache takes."""

import hashlib
import zlib
from dataclasses import replace

import msgspec

from backends.workers.prompts.prompt import SlotPrompt
from gateway.access.caller import Caller
from gateway.chat.request import ChatRequest
from gateway.dialects.rendered.completion import Completion
from gateway.prompt.boundaries import OPENING_CHARACTERS


def as_asked(prompt: SlotPrompt, request: ChatRequest, caller: Caller) -> SlotPrompt:
    """The prompt with its owner, and with what the request says about slots and the cache."""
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


def plain_prompt(text: str) -> SlotPrompt:
    """The text's end may open the reply, so the next prompt is not expected to repeat that part."""
    stable = max(len(text) - OPENING_CHARACTERS, len(text) // 2)
    return SlotPrompt(text, lambda length, suffix: text[:length] + suffix, stable, stable)


def opaque_prompt(content: object) -> SlotPrompt:
    """For a prompt whose text we cannot see. Its ingredients still tell it from other prompts."""
    return replace(plain_prompt(msgspec.json.encode(content).decode()), for_worker=None)


def rendered_prompt(completion: Completion) -> SlotPrompt:
    boundaries = completion.prompt.boundaries
    return SlotPrompt(
        _with_media_told_apart(completion),
        lambda length, suffix: completion.for_worker([(suffix, None)], length),
        boundaries.stable,
        boundaries.asked,
        boundaries.starts,
        is_first_turn=not any(each.by_model for each in completion.prompt.footprint.messages),
    )


def _with_media_told_apart(completion: Completion) -> str:
    """Replace each image's marker by a checksum of equal length, to tell images apart."""
    text, marker = completion.prompt.text, completion.media_marker
    for data in completion.media:
        checksum = f"{zlib.crc32(data.encode()):08x}"
        text = text.replace(marker, checksum.ljust(len(marker))[: len(marker)], 1)
    return text
