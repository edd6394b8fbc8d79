"""Each kind of request's prompt, as the prompt cache takes it, and the count of what that did."""

import zlib

from backends.errors import WorkerRefused
from backends.workers.prompts.keeper import CachedTurn
from backends.workers.prompts.prompt import Prompt
from backends.workers.worker import Worker
from gateway.chat.events import Finish
from gateway.chat.request import ChatRequest
from gateway.dialects.completion import Completion
from gateway.dialects.forward import chat_body


def manages_own_cache(request: ChatRequest) -> bool:
    """It picks its slot, wants no cache, or has adapters that another's state was not made with."""
    fields = request.fields
    return (
        fields.get("cache_prompt") is False or "lora" in fields or fields.get("id_slot", -1) != -1
    )


def count_priming(finish: Finish, cached: CachedTurn) -> None:
    """To the turn, primed tokens look cached. They were processed for it all the same."""
    if cached.primed_tokens:
        tokens = finish.timings.get("prompt_n", 0) + cached.primed_tokens
        elapsed = finish.timings.get("prompt_ms", 0) + cached.primed_ms
        finish.usage.cached = max(finish.usage.prompt - tokens, 0)
        finish.timings = finish.timings | {
            "cache_n": finish.usage.cached,
            "prompt_n": tokens,
            "prompt_ms": elapsed,
            "prompt_per_token_ms": elapsed / tokens,
            "prompt_per_second": 1000 * tokens / (elapsed or 1),
        }
    cached.timings = finish.timings


def plain_prompt(text: str) -> Prompt:
    return Prompt(text, lambda length, suffix: text[:length] + suffix, stable=len(text))


def rendered_prompt(completion: Completion) -> Prompt:
    partings = completion.plan.partings
    return Prompt(
        _with_media_told_apart(completion),
        lambda length, suffix: completion.prompt([(suffix, None)], length),
        partings.stable,
        partings.places,
        partings.asked,
        is_first_turn=not any(said.by_model for said in completion.plan.footprint.messages),
    )


async def forwarded_prompt(
    worker: Worker, request: ChatRequest, completion: Completion
) -> Prompt | None:
    """The worker's own rendering, by which its state can be saved and found again."""
    if completion.media or not (worker.prompts and worker.prompts.saves):
        return None
    try:
        body = chat_body(request, completion.plan)
        return plain_prompt((await worker.connection.call("/apply-template", body))["prompt"])
    except WorkerRefused:
        return None  # The turn itself reports it.


def _with_media_told_apart(completion: Completion) -> str:
    """A worker's marker is the same for every image, and new at each load. Places stay the same."""
    text, marker = completion.plan.prompt, completion.media_marker
    for data in completion.media:
        checksum = f"{zlib.crc32(data.encode()):08x}"
        text = text.replace(marker, checksum.ljust(len(marker))[: len(marker)], 1)
    return text
