"""Which conversation a request belongs to, for replicas and cluster nodes alike."""

import hashlib

import msgspec

from gateway.chat.request import ChatRequest, Json


def conversation_of(request: ChatRequest) -> str | None:
    """The same for every turn of a conversation, which is known by all up to its first user message."""
    opening = []
    for message in request.messages:
        opening.append(_text(message.get("content")))
        if message["role"] == "user":
            return hashlib.blake2b(msgspec.json.encode(opening), digest_size=16).hexdigest()
    return None


def conversation_key(model: str, body: Json) -> str | None:
    """The same for every turn of a conversation, which is known by all up to its first user message."""
    items = body.get("messages") or body.get("input")
    if isinstance(items, str):
        items = [{"role": "user", "content": items}]
    opening = []
    for item in items if isinstance(items, list) else ():
        if not isinstance(item, dict):
            return None
        opening.append(_text(item.get("content")))
        if item.get("role") == "user":
            whole = msgspec.json.encode(
                [model, _text(body.get("system") or body.get("instructions")), opening]
            )
            return f"home:{hashlib.blake2b(whole, digest_size=16).hexdigest()}"
    return None


def _text(content: object) -> str:
    """Clients move cache marks, and switch between a string and blocks, from one turn to the next."""
    if isinstance(content, list):
        return "".join(str(part.get("text", "")) for part in content if isinstance(part, dict))
    return content if isinstance(content, str) else ""
