"""Checksums of a request's parts, which show what a later request changed. They hold no text."""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import takewhile
from typing import NamedTuple

import msgspec

from gateway.chat.messages import Assistant, Content, Message, System, TextPart, parts_of
from gateway.chat.request import ChatRequest

BLOCK = 128


class Piece(NamedTuple):
    """The system prompt, or the tools."""

    checksum: int
    size: int
    blocks: frozenset[int]
    """Checksums of blocks, counted from both ends so that an edit changes only its own."""


class MessageChecksums(NamedTuple):
    checksum: int
    size: int
    thought: int
    """A checksum, or 0 for none."""
    by_model: bool
    arguments: int = 0
    """A checksum of the arguments of the message's calls."""


@dataclass(frozen=True, slots=True)
class Footprint:
    """A request as its client sent it."""

    system: Piece
    tools: Piece
    messages: tuple[MessageChecksums, ...]
    """The messages after the system prompt."""
    first_index: int
    """The index of the first of `messages` in the request."""

    @property
    def size(self) -> int:
        return self.system.size + self.tools.size + sum(said.size for said in self.messages)


def footprint_of(request: ChatRequest) -> Footprint:
    system = list(takewhile(lambda message: isinstance(message, System), request.messages))
    tools = [(tool.name, tool.description, tool.parameters) for tool in request.listed_tools]
    return Footprint(
        system=_piece([_bytes(_text(message.content)) for message in system]),
        tools=_piece(list(map(msgspec.json.encode, tools))),
        messages=tuple(map(_message, request.messages[len(system) :])),
        first_index=len(system),
    )


def reply_checksum(text: str, called: Iterable[str]) -> int:
    """Clients write a call's arguments anew, so only its name counts."""
    return zlib.crc32(_bytes("\0".join([text.strip(), *called])))


def _message(message: Message) -> MessageChecksums:
    text = _text(message.content)
    if not isinstance(message, Assistant):
        return MessageChecksums(zlib.crc32(_bytes(text)), len(text), 0, by_model=False)
    checksum = reply_checksum(text, (call.name for call in message.calls))
    arguments = "".join(str(call.arguments) for call in message.calls)
    return MessageChecksums(
        checksum,
        len(text) + len(arguments),
        zlib.crc32(_bytes(message.reasoning.strip())),
        by_model=True,
        arguments=zlib.crc32(_bytes(arguments)),
    )


def _piece(parts: list[bytes]) -> Piece:
    blocks = frozenset(
        zlib.crc32(block)
        for part in parts
        for at in range(0, len(part), BLOCK)
        for block in (part[at : at + BLOCK], part[-at - BLOCK : -at or None])
    )
    return Piece(zlib.crc32(b"\0".join(parts)), sum(map(len, parts)), blocks)


def _text(content: Content) -> str:
    return "".join(
        part.text if isinstance(part, TextPart) else str(zlib.crc32(_bytes(part.source)))
        for part in parts_of(content)
    )


def _bytes(text: str) -> bytes:
    return text.encode(errors="replace")
