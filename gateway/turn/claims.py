"""What a request claims of a context that slots share.

A token has at least one byte, so a prompt's size in bytes bounds it until it has to be counted.
"""

from collections.abc import Awaitable, Callable

from backends.workers.worker import Worker
from gateway.chat.request import ChatRequest
from gateway.routing.ticket import Claim
from gateway.turn.vectors import tokenize

MEDIA_TOKENS = 1024
"""A guess for one image or sound. The worker's own count replaces it with the first token."""
FRAME_TOKENS = 8
"""For the tokens that a worker puts around a text."""


def claim_for(
    request: ChatRequest, size: int, media: int, texts: Callable[[Worker], Awaitable[list[object]]]
) -> Claim:
    """`size` is the prompt's bytes, and `texts` gives the prompt if it has to be counted."""
    around = media * MEDIA_TOKENS + FRAME_TOKENS

    async def count(worker: Worker) -> int:
        return sum([len(await tokenize(worker, text)) for text in await texts(worker)]) + around

    cannot_resume = request.stream and bool(request.fields.get("grammar"))
    return Claim(size + around, request.max_tokens, count, cannot_resume=cannot_resume)
