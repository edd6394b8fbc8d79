"""Text for the `encrypted_content` fields, which clients store and send back unread.

It is encoded and not encrypted, so that any node can read it at any time, with no key or store.
"""

import base64
from typing import Literal

Kind = Literal["summary", "snippet", "search"]


def pack(kind: Kind, text: str) -> str:
    return _prefix(kind) + base64.b64encode(text.encode()).decode()


def unpack(kind: Kind, content: str | None) -> str | None:
    """None if it is damaged, or came from another provider."""
    if not content or not content.startswith(_prefix(kind)):
        return None
    try:
        return base64.b64decode(content.removeprefix(_prefix(kind)), validate=True).decode()
    except ValueError:
        return None


def _prefix(kind: Kind) -> str:
    return f"llama-gateway-{kind}-1:"
