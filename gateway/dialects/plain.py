"""The dialect of a bare prompt: nothing is rendered, and nothing is parsed."""

from dataclasses import dataclass
from typing import Any, Literal

import msgspec

from backends.errors import WorkerLost
from gateway.chat.events import Event, Finish, Logprobs, Text, Usage, Verbatim
from gateway.chat.request import ChatRequest, Json
from gateway.dialects.completion import completion_fields
from gateway.dialects.generation import Step, broken_stream, refusal_in
from gateway.dialects.grammar import eager_grammar
from gateway.dialects.vocabulary import Vocabulary
from gateway.families.table import PLAIN
from gateway.schemas.validate import check_schemas


@dataclass(frozen=True)
class TextRequest:
    settings: ChatRequest
    """Everything that a chat can ask for, with no messages."""
    path: Literal["/completion", "/infill"]
    prompts: list[Any]
    """Each is a text, a list of tokens, or an object with media, as the worker takes it."""


def schema_grammar(schema: Json | bool) -> str:
    check_schemas([schema])
    return eager_grammar(PLAIN, schema, {}, several=False, may_think=False).text("start")


class PlainText:
    """One step, whose chunks are also passed on as they came."""

    interrupted = False

    def __init__(
        self,
        request: ChatRequest,
        path: str,
        prompt: Any,
        grammar: str | None,
        vocabulary: Vocabulary,
    ) -> None:
        optional = {"n_predict": request.max_tokens, "stop": request.stop, "grammar": grammar}
        body = completion_fields(request, vocabulary) | {"prompt": prompt}
        body |= {name: value for name, value in optional.items() if value is not None}
        self._step: Step | None = Step(path, body)
        self._last: Json | None = None
        self.usage = Usage()

    def next_step(self) -> Step | None:
        step, self._step = self._step, None
        return step

    def read(self, payloads: list[bytes]) -> list[Event]:
        events: list[Event] = []
        for chunk in map(_decoded, payloads):
            self.usage.prompt = chunk.get("tokens_evaluated", 0)
            self.usage.output = chunk.get("tokens_predicted", 0)
            if text := chunk.get("content"):
                events.append(Text(text))
            if tokens := chunk.get("completion_probabilities"):
                events.append(Logprobs(tokens))
            if chunk.get("stop"):
                self._last = chunk
            else:
                events.append(Verbatim(chunk))
        return events

    def end_step(self) -> list[Event]:
        if (last := self._last) is None:
            raise broken_stream()
        timings = last.get("timings") or {}
        self.usage.cached = max(timings.get("cache_n", 0), 0)
        cut = last.get("stop_type") == "limit"
        return [Finish("length" if cut else "stop", self.usage, timings, verbatim=last)]

    def go_on(self, bias: float) -> None:
        """Plain text may end anywhere, so it never ends early."""

    def accept_end(self) -> list[Event]:
        return []


def _decoded(payload: bytes) -> Json:
    try:
        chunk = msgspec.json.decode(payload, type=Json)
    except (msgspec.DecodeError, UnicodeDecodeError) as fault:
        raise WorkerLost("its answer is not JSON") from fault
    if "error" in chunk:
        raise refusal_in(chunk["error"])
    return chunk
