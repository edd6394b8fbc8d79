"""Keeps a reply's log probabilities to the tokens of its answer and its calls."""

from gateway.chat.events import CallArguments, CallStart, Event, Finish, Logprobs, Reasoning, Text
from gateway.chat.request import Json


class AnswerLogprobs:
    """Owns the tokens of which it is not yet known what they belong to.

    A dialect sends a token's probabilities after the events that its text made, and a token that
    may begin a marker makes none until a later one decides it.
    """

    def __init__(self) -> None:
        self._tokens: list[Json] = []
        self._thought = ""
        self._text = ""
        self._has_call = False
        self._in_answer = False

    def filter(self, batch: list[Event]) -> list[Event]:
        events: list[Event] = []
        for event in batch:
            match event:
                case Logprobs():
                    self._tokens += event.tokens
                    events += self._settle()
                    continue
                case Reasoning():
                    self._thought += event.text
                case Text():
                    self._text += event.text
                case CallStart() | CallArguments():
                    self._has_call = True
                case Finish():
                    events += self._settle()
            events.append(event)
        return events

    def _settle(self) -> list[Event]:
        thought, text, has_call = self._thought, self._text, self._has_call
        if not (thought or text or has_call):
            return []
        tokens, was_in_answer = self._tokens, self._in_answer and not thought
        self._tokens, self._thought, self._text, self._has_call = [], "", "", False
        self._in_answer = bool(text or has_call)
        if not self._in_answer:
            return []
        if not was_in_answer:
            tokens = _from_the_answer_on(tokens, thought, text)
        return [Logprobs(tokens)] if tokens else []


def _from_the_answer_on(tokens: list[Json], thought: str, text: str) -> list[Json]:
    spelled = "".join(token["token"] for token in tokens)
    if text and text in spelled:
        start = spelled.rfind(text)
    elif thought:
        # A token that holds part of a character is not spelled as the text is.
        start = max(spelled.find(thought), 0) + len(thought)
    else:
        return tokens[-1:] if text else tokens
    for index, token in enumerate(tokens):
        start -= len(token["token"])
        if start < 0:
            return tokens[index:]
    return []
