"""Server-sent events."""

import msgspec

from gateway.chat.request import Json

COMMENT = b":\n\n"
"""The heartbeat. It is empty because a comment with text stalls Continue's parser."""
DONE = b"data: [DONE]\n\n"


def data_event(value: Json) -> bytes:
    return b"data: " + msgspec.json.encode(value) + b"\n\n"


def named_event(event: Json) -> bytes:
    return b"event: %s\n%s" % (event["type"].encode(), data_event(event))
