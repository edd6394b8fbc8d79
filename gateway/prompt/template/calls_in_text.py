"""Earlier calls, for a template that leaves them, or the text beside them, out of a history."""

import json
import re
import secrets

from msgspec.structs import replace

from gateway.chat.messages import Assistant, TextMessage, ToolCall
from gateway.families.syntax import Calls, Family, first_text
from gateway.prompt.template.call_writer import written_calls

NONCE = secrets.token_hex(8)
TAG = re.compile(rf"_{NONCE}_(\d+)_")
OPENER_TO_TAG = 200
"""The most characters from a call's opener to the end of its name."""


def calls_as_text(syntax: Calls | None, calls: list[ToolCall]) -> str:
    """In the family's own syntax, since the model will imitate it."""
    if syntax:
        return written_calls(syntax, calls)
    return "\n".join(
        json.dumps({"name": call.name, "arguments": call.arguments}, ensure_ascii=False)
        for call in calls
    )


def with_calls_in_text(message: TextMessage, syntax: Calls | None) -> TextMessage:
    match message:
        case Assistant(calls=calls) if calls:
            texts = [message.content, calls_as_text(syntax, calls)]
            return replace(message, content="\n".join(filter(None, texts)), calls=[])
        case _:
            return message


class Preambles:
    """Writes the text that came before a message's calls where the model wrote it.

    As a message of its own, it would teach the model to end its turn before it calls.
    """

    def __init__(self, family: Family) -> None:
        self._family = family
        self._texts: dict[str, str] = {}

    def set_aside(self, message: TextMessage) -> TextMessage:
        """The message without its text. A tag on its first call's name shows where that lands."""
        match message:
            case Assistant(calls=[first, *others]) if message.content.strip():
                number = str(len(self._texts))
                self._texts[number] = message.content
                tagged = replace(first, name=f"{first.name}_{NONCE}_{number}_")
                return replace(message, content="", calls=[tagged, *others])
            case Assistant(calls=[_, *_]):  # Even white space there ends Gemma's turn.
                return replace(message, content="")
            case _:
                return message

    def put_back(self, prompt: str) -> str:
        if not self._texts:
            return prompt
        family, parts = self._family, TAG.split(prompt)
        # DeepSeek R1's template opens only the first block of calls.
        openers = (
            ("{",) if family.calls.bare else (family.calls.open[0], first_text(family.calls.head))
        )
        before, after = (
            (family.answer_open[0], family.noise[0]) if family.answer_open else ("", "\n")
        )
        for index in range(1, len(parts), 2):
            text, parts[index] = self._texts.pop(parts[index], ""), ""
            head = parts[index - 1]
            places = [
                at
                for opener in openers
                if opener and (at := head.rfind(opener, -OPENER_TO_TAG)) >= 0
            ]
            if text and places:
                parts[index - 1] = head[: places[0]] + before + text + after + head[places[0] :]
        return "".join(parts)
