"""Attachments that a model cannot take. They stay in a history, and must not fail it for ever."""

import base64
import contextlib
from collections.abc import Collection

from msgspec.structs import replace

from gateway.chat.errors import GatewayError
from gateway.chat.messages import (
    Assistant,
    Audio,
    File,
    Image,
    Message,
    Part,
    System,
    TextPart,
    ToolResult,
    Video,
)
from gateway.prompt.history.images import is_usable

MAX_NAME = 100
_LINKS = ("http://", "https://")
_BINARY_STARTS = ("%PDF-",)


def with_usable_attachments(
    messages: list[Message], modalities: Collection[str], may_fetch: bool
) -> tuple[list[Message], list[str]]:
    """The messages, and a repair for each note that stands in for an attachment."""
    newest = _newest_from_the_user(messages)
    usable, repairs = list(messages), []
    for position, message in enumerate(messages):
        if isinstance(message.content, str):
            continue
        parts = [_opened(part) if isinstance(part, File) else part for part in message.content]
        for index, part in enumerate(parts):
            if obstacle := _obstacle(part, modalities, may_fetch):
                what, why, fix = obstacle
                if position == newest:
                    text = f"The last message has {what}, and {why}. {fix}"
                    raise GatewayError(400, text, code="unsupported", param="messages")
            # In the newest message, whatever decodes the image has a more exact error.
            elif position != newest and _is_broken_image(part):
                what, why = "an image", "it is damaged, too large or of an unknown format"
            else:
                continue
            parts[index] = TextPart(f"[Here was {what}. It is left out, since {why}.]")
            repairs.append("attachment")
        usable[position] = replace(message, content=parts)
    return usable, repairs


def _newest_from_the_user(messages: list[Message]) -> int | None:
    """Many clients pass a tool's attachment on in a user message straight after its result."""
    for position in reversed(range(len(messages))):
        message = messages[position]
        if isinstance(message, ToolResult):
            return None
        if not isinstance(message, Assistant | System):
            follows_a_result = position > 0 and isinstance(messages[position - 1], ToolResult)
            return None if follows_a_result else position
    return None


def _opened(file: File) -> Part:
    header, is_base64, data = file.source.rpartition(";base64,")
    if header.startswith("data:image/") and "svg" not in header:
        return Image(file.source)
    with contextlib.suppress(ValueError):
        text = base64.b64decode(data if is_base64 else file.source).decode("utf-8-sig")
        if file.source and "\0" not in text and not text.startswith(_BINARY_STARTS):
            return TextPart(f"{file.name}:\n{text}" if file.name else text)
    return file


def _is_broken_image(part: Part) -> bool:
    return isinstance(part, Image) and not (
        part.source.startswith(_LINKS) or is_usable(part.source)
    )


def _obstacle(
    part: Part, modalities: Collection[str], may_fetch: bool
) -> tuple[str, str, str] | None:
    """What the part is, why it cannot be used, and what to do about that."""
    match part:
        case File():
            name = f" named {part.name[:MAX_NAME]!r}" if part.name else ""
            kind = "PDF" if "application/pdf" in part.source[:MAX_NAME] else "file"
            why = "a local model can read only files of UTF-8 text that are sent inline"
            return f"a {kind}{name}", why, "Send its text, or its pages as images."
        case Video():
            return "a video", "videos are not passed to models", "Send its frames as images."
        case Image() if "vision" not in modalities:
            return "an image", "this model takes no images", "Its preset needs an `mmproj`."
        case Audio() if "audio" not in modalities:
            return "a sound", "this model takes no audio", "Its preset needs an `mmproj`."
        case Image() | Audio() if part.source.startswith(_LINKS) and not may_fetch:
            fix = "Send it as a base64 data URL, or set `fetch-media = true` in the preset."
            return "a link to media", "links are not fetched", fix
        case _:
            return None
