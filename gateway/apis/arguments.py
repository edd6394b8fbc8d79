"""A call's arguments, for the APIs that send them as an object and not as text."""

import msgspec

from gateway.chat.request import Json


def arguments_object(text: str) -> Json:
    """Text that is no JSON object is kept under `invalid_json`, so that none of it is lost."""
    try:
        return msgspec.json.decode(text or "{}", type=Json)
    except msgspec.DecodeError:
        return {"invalid_json": text}
