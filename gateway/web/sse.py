"""Server-sent events that are named by their type."""

import msgspec

from gateway.chat.request import Json


def named_event(event: Json) -> bytes:
    return b"event: %s\ndata: %s\n\n" % (event["type"].encode(), msgspec.json.encode(event))
