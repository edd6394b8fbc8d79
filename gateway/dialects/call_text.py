"""Earlier calls, for a template that leaves them, or the text beside them, out of a history."""

import json
import re
import secrets

from gateway.chat.request import Json
from gateway.families.syntax import Calls, Envelope, Family, Literals, first_text

NONCE = secrets.token_hex(8)
TAG = re.compile(rf"_{NONCE}_(\d+)_")
OPENER_TO_TAG = 200
"""The most characters from a call's opener to the end of its name."""


def calls_as_text(syntax: Calls | None, calls: list[Json]) -> str:
    """In the family's own syntax where that is a plain list, since the model will imitate it."""
    functions = [call["function"] for call in calls]
    if syntax and syntax.arguments == Literals("python"):
        written = [
            f"{f['name']}({', '.join(f'{k}={v!r}' for k, v in f['arguments'].items())})"
            for f in functions
        ]
    else:
        written = [json.dumps(function, ensure_ascii=False) for function in functions]
    if syntax and syntax.start and isinstance(syntax.arguments, Envelope | Literals):
        return syntax.open[0] + syntax.start + ", ".join(written) + syntax.close.replace("\n", "")
    return "\n".join(written)


def with_calls_in_text(message: Json, syntax: Calls | None) -> Json:
    if "tool_calls" not in message:
        return message
    text = "\n".join(
        filter(None, [message["content"], calls_as_text(syntax, message["tool_calls"])])
    )
    return {key: value for key, value in message.items() if key != "tool_calls"} | {"content": text}


class Preambles:
    """Writes the text that came before a message's calls where the model wrote it.

    As a message of its own, it would teach the model to end its turn before it calls.
    """

    def __init__(self, family: Family) -> None:
        self._family = family
        self._texts: dict[str, str] = {}

    def set_aside(self, message: Json) -> Json:
        """The message without its text. A tag on its first call's name shows where the template put that call."""
        if not message["content"].strip() or "tool_calls" not in message:
            return message
        number, (first, *others) = str(len(self._texts)), message["tool_calls"]
        self._texts[number] = message["content"]
        function = first["function"] | {"name": f"{first['function']['name']}_{NONCE}_{number}_"}
        return message | {"content": "", "tool_calls": [first | {"function": function}, *others]}

    def put_back(self, prompt: str) -> str:
        family, parts = self._family, TAG.split(prompt) if self._texts else [prompt]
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
