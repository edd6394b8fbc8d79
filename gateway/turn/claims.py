"""What each kind of request claims of a shared cache.

A token has at least one byte, so a prompt's size in bytes bounds it until it has to be counted.
"""

from collections.abc import Awaitable, Callable
from typing import Any

import msgspec

from backends.workers.worker import Worker
from gateway.chat.messages import TextPart
from gateway.chat.request import ChatRequest
from gateway.dialects.forwarded.generation import chat_body
from gateway.prompt.make import Plan
from gateway.routing.ticket import Claim
from gateway.turn.vectors import tokenize

MEDIA_TOKENS = 1024
"""A guess for one image or sound. The worker's own count replaces it with the first token."""
TEMPLATE_TOKENS = 256
"""What a template that we do not render may add to a short chat."""
FRAME_TOKENS = 8
"""For the tokens that a worker puts around a text."""


def chat_claim(request: ChatRequest, plan: Plan) -> Claim:
    for_media = MEDIA_TOKENS * len(plan.media)

    async def count(worker: Worker) -> int:
        if plan.family:
            prompt = plan.prompt
        elif plan.media:  # The worker would want the media fetched before it rendered.
            prompt = forwarded_text(plan)
        else:
            rendered = await worker.connection.call("/apply-template", chat_body(request, plan))
            prompt = rendered["prompt"]
        return len(await tokenize(worker, prompt)) + for_media + FRAME_TOKENS

    if plan.family:
        bound = len(plan.prompt.encode()) + FRAME_TOKENS
    else:
        bound = len(forwarded_text(plan).encode()) + TEMPLATE_TOKENS
    return _claim(request, bound + for_media, count)


def text_claim(request: ChatRequest, prompts: list[Any]) -> Claim:
    """The prompts run one after another, so the longest counts."""
    longest = max(prompts, key=lambda prompt: len(msgspec.json.encode(prompt)))
    for_media = 0
    if isinstance(longest, dict):
        for_media = MEDIA_TOKENS
        longest = longest.get("prompt_string", "")
    around = [request.fields.get(name) for name in ("input_prefix", "input_suffix", "input_extra")]
    texts = [longest, *(part if isinstance(part, str) else str(part) for part in around if part)]

    async def count(worker: Worker) -> int:
        return sum([len(await tokenize(worker, text)) for text in texts]) + for_media + FRAME_TOKENS

    bound = len(msgspec.json.encode(texts)) + for_media + FRAME_TOKENS
    return _claim(request, bound, count)


def _claim(request: ChatRequest, bound: int, count: Callable[[Worker], Awaitable[int]]) -> Claim:
    is_fragile = request.stream and bool(request.fields.get("grammar"))
    return Claim(bound, request.max_tokens, count, is_fragile=is_fragile)


def forwarded_text(plan: Plan) -> str:
    messages = [
        message | {"content": _text_of(message["content"])}
        for message in plan.forwarded["messages"]
    ]
    return msgspec.json.encode([messages, plan.forwarded.get("tools")]).decode()


def _text_of(content: Any) -> str:
    if isinstance(content, str):
        return content
    return "".join(part.text for part in content if isinstance(part, TextPart))
