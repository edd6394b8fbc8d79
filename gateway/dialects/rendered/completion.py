"""llama-server's /completion: the request for a turn's next step, and its answer's chunks."""

import math
import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import msgspec

from gateway.chat.request import ChatRequest, Json
from gateway.dialects.generation import with_bias
from gateway.dialects.vocabulary import Vocabulary
from gateway.families.syntax import Family
from gateway.families.table import BY_NAME
from gateway.prompt.grammar.turn import Place
from gateway.prompt.make import RenderedPrompt

WORD, PATTERN = 1, 2
# The last event would otherwise echo the prompt and the grammar.
RESPONSE_FIELDS = (
    "content",
    "stop",
    "stop_type",
    "tokens_predicted",
    "tokens_evaluated",
    "timings",
)
Transcript = list[tuple[str, int | None]]
"""The turn so far: each piece of text, with its token if it is exactly one."""


class Chunk(msgspec.Struct):
    content: str = ""
    tokens: list[int] = []
    stop: bool = False
    stop_type: str = ""
    tokens_predicted: int = 0
    tokens_evaluated: int = 0
    timings: Json | None = None
    completion_probabilities: list[Json] | None = None
    error: Json | None = None

    @property
    def likeliest(self) -> int | None:
        """The model's own first choice, before any bias, if probabilities were asked for."""
        return int(self._top[0]["id"]) if self._top else None

    def probability_of(self, tokens: Collection[int]) -> float | None:
        chosen = (math.exp(each["logprob"]) for each in self._top if each["id"] in tokens)
        return sum(chosen) if self._top else None

    @property
    def _top(self) -> list[Json]:
        first = self.completion_probabilities[0] if self.completion_probabilities else {}
        return first.get("top_logprobs") or []


decode_chunk = msgspec.json.Decoder(Chunk).decode


def completion_fields(request: ChatRequest, vocabulary: Vocabulary) -> Json:
    """What every request to /completion has, for a chat and for plain text."""
    # Always streamed: a long answer is then no stall, and one that is cut short is still counted.
    body = request.fields | {"stream": True, "reasoning_format": "none"}
    if request.top_logprobs is not None:
        body["n_probs"] = max(request.top_logprobs, 1)
    if request.schema is not None:
        # A grammar takes a control token for its text, which the answer would then lack.
        body = with_bias(body, vocabulary.silent, False)
    return body


def as_one_prompt(parts: list[str | int]) -> str | list[str | int]:
    """A list of nothing but strings would be several prompts."""
    return parts if any(isinstance(part, int) for part in parts) else "".join(map(str, parts))


@dataclass(frozen=True)
class Completion:
    """What all steps and choices of one request share."""

    prompt: RenderedPrompt
    vocabulary: Vocabulary
    context_size: int
    media: list[str]
    plain_tokens: dict[str, list[int]]
    """The tokens of the first character of each marker that is to stay plain text."""
    media_marker: str

    @property
    def family(self) -> Family:
        return BY_NAME[self.prompt.family]

    @property
    def is_forced(self) -> bool:
        """The grammar holds from the first token, as for a schema or a required call."""
        return bool(self.prompt.grammar and not self.prompt.grammar.triggers)

    def body(self, request: ChatRequest, transcript: Transcript) -> Json:
        body = completion_fields(request, self.vocabulary) | {
            "prompt": self.for_worker(transcript),
            "preserved_tokens": list(self.vocabulary.markers),
            "response_fields": RESPONSE_FIELDS,
        }
        if request.tools and request.tool_choice == "none":
            body = with_bias(body, self.vocabulary.ids_of(self.family.calls.open), False)
        return body

    def for_worker(self, transcript: Transcript, length: int | None = None) -> Any:
        """With `length`, only that much of the prompt comes before `transcript`."""
        text = self.prompt.text[:length]
        if self.media:
            return {
                "prompt_string": text + "".join(piece for piece, _ in transcript),
                "multimodal_data": self.media[: text.count(self.media_marker)],
            }
        # The worker tokenizes each string by itself, so a marker whose first character is sent as
        # an id cannot become a control token.
        parts: list[str | int] = []
        start = 0
        for place in self.prompt.plain_markers:
            if place >= len(text):
                break
            parts += [text[start:place], *self.plain_tokens[text[place]]]
            start = place + 1
        # The reply so far goes back as ids, since its text might be tokenized differently.
        parts += [text[start:], *(piece if token is None else token for piece, token in transcript)]
        return as_one_prompt(parts)

    def grammar(self, place: Place, *, from_here: bool = False) -> Json:
        """With `from_here`, even a lazy grammar holds at once."""
        grammar = self.prompt.grammar
        if grammar is None:
            return {}
        fields: Json = {"grammar": grammar.text(place)}
        if grammar.triggers and not from_here:
            triggers = self._triggers(grammar.triggers[place])
            fields |= {"grammar_lazy": True, "grammar_triggers": triggers}
        return fields

    def _triggers(self, markers: tuple[str, ...]) -> list[Json]:
        """A trigger that is one token is free, where a pattern is looked for after every token."""
        tokens = [
            token
            for token in self.vocabulary.markers
            if any(marker.startswith(token) for marker in markers)
        ]
        # Half a marker: the token that completes a trigger is not checked, and must not break
        # the grammar.
        halves = {
            marker[: min(max(len(marker) // 2, 6), 12)]
            for marker in markers
            if not marker.startswith(tuple(tokens))
        }
        patterns = [re.sub(r"[\\^$.|?*+()\[\]{}]", r"\\\g<0>", text) for text in sorted(halves)]
        return [{"type": WORD, "value": token} for token in tokens] + [
            {"type": PATTERN, "value": p} for p in patterns
        ]
