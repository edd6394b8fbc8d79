"""The types of the keys whose values are JSON lists."""

from contextlib import suppress
from typing import Any, Literal

import msgspec

from gateway.presets import values as v


class _Message(msgspec.Struct):
    role: Literal["system", "user", "assistant"]
    content: str = ""


def _messages(path: Any) -> tuple[tuple[str, str], ...]:
    try:
        messages = msgspec.json.decode(v.file_text(path), type=list[_Message])
    except msgspec.DecodeError as error:
        expected = "a file with a JSON list of messages, each with a role and a content"
        raise ValueError(f"{expected} ({error})") from None
    return tuple((message.role, message.content) for message in messages)


def _stop_strings(value: Any) -> list[str]:
    """An INI file has no lists of its own. A text such as `[INST]` is no JSON, and so is one."""
    with suppress(msgspec.DecodeError, TypeError):
        value = msgspec.json.decode(value, type=list[str])
    return list(filter(None, v.strings(value)))


MESSAGES_FILE = v.Type(_messages, v.TEXT.schema)
STOP_STRINGS = v.Type(_stop_strings, v.STRINGS.schema)
