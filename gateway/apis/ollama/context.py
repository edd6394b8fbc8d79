"""The `context` of /api/generate: a conversation as a list of integers, which a client sends back.

In Ollama these are the model's tokens. Here they hold the messages as JSON, so that the next prompt
is rendered like any other chat's and the gateway has nothing to store.
"""

from typing import Literal

import msgspec
from msgspec import Struct

from gateway.chat.errors import bad_request

MARK = 2**30
"""The first integer. No model has a token with so high a number."""
BYTES_EACH = 3
"""Clients may keep the integers in 32 bits with a sign."""
IMAGE_NOTE = "[Here was an image. It is left out, since `context` holds only text.]\n"


class Said(Struct, array_like=True):
    role: Literal["system", "user", "assistant"]
    content: str
    thinking: str = ""


def packed(conversation: list[Said]) -> list[int]:
    data = msgspec.json.encode(conversation)
    data += b" " * (-len(data) % BYTES_EACH)
    starts = range(0, len(data), BYTES_EACH)
    return [MARK, *(int.from_bytes(data[at : at + BYTES_EACH]) for at in starts)]


def unpacked(context: list[int]) -> list[Said]:
    if not context:
        return []
    try:
        if context[0] != MARK:
            raise ValueError
        data = b"".join(number.to_bytes(BYTES_EACH) for number in context[1:])
        return msgspec.json.decode(data, type=list[Said])
    except (ValueError, OverflowError, msgspec.DecodeError):
        raise bad_request(
            "`context` was changed, or comes from another server. Send back the `context` of the "
            "last reply as it is, or leave it out to start a new conversation.",
            "context",
        ) from None
