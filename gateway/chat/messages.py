"""The messages, parts, calls and tools that every API decodes to.

A message is generic in its content. A `Message` holds what the client sent, which may be parts.
A `TextMessage` has been through `gateway.prompt.history.normalise`, and holds one text.

These are Structs because each request is pickled to the sandbox, where dataclasses are slow.
"""

import json
from typing import Any, Generic, TypeVar

from msgspec import Struct

Json = dict[str, Any]


class TextPart(Struct, frozen=True):
    text: str


class Image(Struct):
    source: str
    """A URL, a data URL or bare base64."""


class Audio(Struct):
    source: str
    format: str = "wav"


class File(Struct):
    """Any other attachment. `gateway.prompt.history.attachments` makes text or an image of it."""

    name: str = ""
    source: str = ""
    """A data URL or bare base64. Empty for a file that is kept elsewhere."""


class Video(Struct):
    """No worker is given a video, so only its place in the message is kept."""

    source: str = ""


Media = Image | Audio
Part = TextPart | Media | File | Video
Content = str | list[Part]
C = TypeVar("C", bound=Content, covariant=True)


class Tool(Struct, frozen=True):
    name: str
    description: str = ""
    parameters: Json = {}
    """The JSON Schema of its arguments. Empty if the client gave none."""
    strict: bool = False
    is_custom: bool = False
    """The client wants free text, which the model writes as the argument `input`."""
    is_deferred: bool = False
    """It can be called, but is described only where the conversation finds it.

    In the list at the head of the prompt, each new tool would spoil the cache of all that follows.
    """

    @property
    def definition(self) -> Json:
        return {"name": self.name, "description": self.description, "parameters": self.parameters}

    @property
    def announcement(self) -> str:
        """The text that describes a deferred tool."""
        return f"This tool can now be called:\n{json.dumps(self.definition, ensure_ascii=False)}"


class ToolCall(Struct, frozen=True):
    name: str
    arguments: Any
    """Whatever the client sent, often JSON text. In a `TextMessage` it is an object."""
    id: str = ""


class _Message(Struct, Generic[C], frozen=True):
    content: C
    extra: Json = {}
    """The client's keys that we do not read, such as `name`. A template may."""


class System(_Message[C], frozen=True):
    pass


class User(_Message[C], frozen=True):
    pass


class Assistant(_Message[C], frozen=True):
    reasoning: str = ""
    calls: list[ToolCall] = []


class ToolResult(_Message[C], frozen=True):
    call_id: str = ""
    name: str = ""
    answers_a_call: bool = False
    """Whether the assistant's last turn made that call. Known only in a `TextMessage`."""


class OtherRole(_Message[C], frozen=True):
    """A role of the client's own, which some templates take."""

    role: str = ""


MessageOf = System[C] | User[C] | Assistant[C] | ToolResult[C] | OtherRole[C]
Message = MessageOf[Content]
TextMessage = MessageOf[str]


def message_from(
    role: str,
    content: Content,
    *,
    reasoning: str = "",
    calls: list[ToolCall] | None = None,
    call_id: str = "",
    tool_name: str = "",
    extra: Json | None = None,
) -> Message:
    """The message for a role under any of its names. It keeps what that role can have."""
    extra = extra or {}
    match role:
        case "system" | "developer":
            return System(content, extra)
        case "user" | "human":
            return User(content, extra)
        case "assistant" | "model":
            return Assistant(content, extra, reasoning, calls or [])
        case "tool" | "function":
            return ToolResult(content, extra, call_id, tool_name)
        case _:
            return OtherRole(content, extra, role)


def parts_of(content: Content) -> list[Part]:
    return [TextPart(content)] if isinstance(content, str) else content
