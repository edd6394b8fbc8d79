"""Which conversation a request belongs to, for replicas and cluster nodes alike."""

import hashlib
import re

import msgspec

from gateway.chat.messages import Audio, Content, Image, TextPart, User, parts_of
from gateway.chat.request import ChatRequest

BILLING_LINE = re.compile(r"\A\s*x-anthropic-billing-header:[^\n]*\n*")
"""Claude Code's first line, which differs from request to request."""


def conversation_of(request: ChatRequest) -> str | None:
    """A key that all turns of a conversation share, made of the messages up to the first user's."""
    opening = []
    for message in request.messages:
        text, media = _gist(message.content)
        if text or media:
            opening.append((text, media))
        if isinstance(message, User):
            return hashlib.blake2b(msgspec.json.encode(opening), digest_size=16).hexdigest()
    return None


def _gist(content: Content) -> tuple[str, list[str]]:
    """The text and the media, without what depends on how an API or a client writes them."""
    texts, media = [], []
    for part in parts_of(content):
        match part:
            case TextPart():
                texts.append(without_billing_line(part.text))
            case Image() | Audio():
                media.append(part.source.rpartition(";base64,")[2])
    # Blocks are joined with no, one or two line breaks.
    return "".join(texts).replace("\n", ""), media


def without_billing_line(text: str) -> str:
    found = BILLING_LINE.match(text)
    return text[found.end() :] if found else text
