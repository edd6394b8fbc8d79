"""Where in a rendered prompt other prompts are likely to part from it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from gateway.chat.messages import Message, TextPart, User
from gateway.families.syntax import Family
from gateway.prepare.history import History

MOST_OCCURRENCES = 64
OPENING_CHARACTERS = 64
"""A template's opening of the assistant's turn is shorter than this."""
ENDS_A_MESSAGE = re.compile(r"\s*([<\[]|$)")


@dataclass(frozen=True)
class Partings:
    places: tuple[int, ...] = ()
    """Before the first user message, which is after the system prompt and tools, before the last,
    and before the last part of that."""
    asked: int = 0
    """The end of the last user message."""
    stable: int = 0
    """Before the thought that the prompt opens, which a later prompt may leave out."""


def find_partings(
    prompt: str, history: History, family: Family, media: re.Pattern[str], last_part: str = ""
) -> Partings:
    """A place that is wrong or not found costs only time, since the whole prompt is always sent."""
    stable = -1
    if family.thought:
        stable = prompt.rfind(family.thought.open, max(len(prompt) - OPENING_CHARACTERS, 0))
    if stable < 0:
        stable = len(prompt)
    users = [message.content for message in history if isinstance(message, User)]
    if not users:
        return Partings(stable=stable)
    first, last = (_first_text(content, media) for content in (users[0], users[-1]))
    first_at = _place(prompt, first, _forwards(prompt, first))
    last_at = _place(prompt, last, _backwards(prompt, last)) if len(users) > 1 else first_at
    part_at = prompt.rfind(last_part, last_at) if last_part and last_at > 0 else 0
    places = sorted({place for place in (first_at, last_at, part_at) if place > 0})
    return Partings(tuple(places), last_at + len(last) if last_at > 0 else 0, stable)


def last_part_of(messages: list[Message]) -> str:
    """Agents put a project's notes and the task in one message, as parts."""
    users = (message for message in reversed(messages) if isinstance(message, User))
    match next(users, None):
        case User(content=[_, *_, TextPart(text=text)]):
            return text.strip()
        case _:
            return ""


def _first_text(content: str, media: re.Pattern[str]) -> str:
    texts = (text.strip() for text in media.split(content)[::2])
    return next(filter(None, texts), "")


def _place(prompt: str, text: str, occurrences: Iterator[int]) -> int:
    """A short text may also stand inside another message, so one that stands alone is preferred."""
    found = []
    for place in islice(occurrences, MOST_OCCURRENCES if text else 0):
        begins_a_message = prompt[place - 1] in "\n>] "
        if begins_a_message and ENDS_A_MESSAGE.match(prompt, place + len(text)):
            return place
        found.append(place)
    return found[0] if found else 0


def _forwards(prompt: str, text: str) -> Iterator[int]:
    place = -1
    while (place := prompt.find(text, place + 1)) >= 0:
        yield place


def _backwards(prompt: str, text: str) -> Iterator[int]:
    place = len(prompt)
    while (place := prompt.rfind(text, 0, place)) >= 0:
        yield place
