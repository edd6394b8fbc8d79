"""Offsets of the message boundaries in a rendered prompt, at which to make checkpoints.

Each boundary gets a tag in its message before the template runs. Where the tags land is noted, and
they are taken out again.
"""

import re
import secrets
from bisect import bisect_left
from dataclasses import dataclass

from msgspec.structs import replace

from gateway.chat.messages import Message, TextPart, User
from gateway.families.syntax import Family
from gateway.prompt.history.repairs import History
from gateway.prompt.template.jinja import texts_in

NONCE = f"Z{secrets.token_hex(8)}"
START, END = f"{NONCE}s", f"{NONCE}e"
TAG = re.compile(f"({START}|{END})")
OPENING_CHARACTERS = 64
"""A template's opening of the assistant's turn is shorter than this."""


@dataclass(frozen=True)
class Boundaries:
    starts: tuple[int, ...] = ()
    """Where the first user message, the last one, and the last part of that begin."""
    asked: int = 0
    """The end of the last user message."""
    stable: int = 0
    """The end of the prompt, less any thought that it opens, which a later prompt may leave out."""

    def without(self, places: list[int]) -> "Boundaries":
        """For the prompt from which a character has been taken out at each of these places."""
        before = [place + count for count, place in enumerate(places)]
        offsets = (self.asked, self.stable, *self.starts)
        asked, stable, *starts = (offset - bisect_left(before, offset) for offset in offsets)
        return Boundaries(tuple(starts), asked, stable)


def with_tags(history: History, sent: list[Message], template: str) -> History:
    users = [index for index, message in enumerate(history) if isinstance(message, User)]
    tagged = list(history)
    for index in {*users[:1], *users[-1:]}:
        text = history[index].content
        start, end = _inside_edges(text, texts_in(template))
        if start >= end:
            continue
        places = {start: START}
        if index == users[-1]:
            part = text.rfind(_last_part(sent))
            places |= {part if start < part < end else start: START, end: END}
        for place in sorted(places, reverse=True):
            text = text[:place] + places[place] + text[place:]
        tagged[index] = replace(history[index], content=text)
    return tagged


def without_tags(prompt: str, family: Family) -> tuple[str, Boundaries]:
    first, *rest = TAG.split(prompt)
    starts, asked, length = [], 0, len(first)
    for tag, text in zip(rest[::2], rest[1::2], strict=True):
        if tag == START:
            starts.append(length)
        else:
            asked = length
        length += len(text)
    prompt, stable = "".join([first, *rest[1::2]]), -1
    if family.thought:
        stable = prompt.rfind(family.thought.open, max(length - OPENING_CHARACTERS, asked))
    stable = length if stable < 0 else stable
    return prompt, Boundaries(tuple(starts), asked or stable, stable)


def _inside_edges(text: str, template_texts: tuple[str, ...]) -> tuple[int, int]:
    """A tag must not keep the template from trimming a text, or from seeing its two ends."""
    bare = text.strip()
    start = len(text) - len(text.lstrip())
    head = max((len(known) for known in template_texts if bare.startswith(known)), default=0)
    tail = max((len(known) for known in template_texts if bare.endswith(known)), default=0)
    if head + tail >= len(bare):
        return 0, 0
    return start + head, start + len(bare) - tail


def _last_part(messages: list[Message]) -> str:
    """Agents put a project's notes and the task in one message, as parts."""
    users = (message for message in reversed(messages) if isinstance(message, User))
    match next(users, None):
        case User(content=[_, *_, TextPart(text=text)]):
            return text.strip()
        case _:
            return ""
