"""The dialect of a bare prompt: nothing is rendered, and nothing is parsed."""

from dataclasses import dataclass
from typing import Any, Literal

import msgspec

from backends.errors import WorkerLost
from gateway.chat.events import Event, Finish, FinishReason, Logprobs, Text, Usage, Verbatim
from gateway.chat.request import ChatRequest, Json
from gateway.dialects.generation import Step, broken_stream, may_lose_grammar, refusal_in
from gateway.dialects.rendered.completion import as_one_prompt, completion_fields
from gateway.dialects.vocabulary import Vocabulary
from gateway.families.table import PLAIN
from gateway.prompt.grammar.turn import eager_grammar
from gateway.schemas.validate import check_schemas

FINISH_REASONS: dict[object, FinishReason] = {"limit": "length", "content_filter": "content_filter"}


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


def finish_reason(last_chunk: Json) -> FinishReason:
    return FINISH_REASONS.get(last_chunk.get("stop_type"), "stop")


class PlainText:
    """Completes a prompt in one step, unless the worker is lost.

    It passes the raw chunks on too.
    """

    interrupted = False

    def __init__(
        self,
        request: ChatRequest,
        path: str,
        prompt: Any,
        constraint: Json,
        vocabulary: Vocabulary,
    ) -> None:
        optional = {"n_predict": request.max_tokens, "stop": request.stop}
        body = completion_fields(request, vocabulary) | {"prompt": prompt} | constraint
        body |= {name: value for name, value in optional.items() if value is not None}
        self._request = request
        self._first = Step(path, body)
        self._step: Step | None = self._first
        self._said: list[str | int] = []
        self._text: list[str] = []
        self._counted = 0
        self._earlier_output = 0
        self._last: Json | None = None
        self.tools = frozenset[str]()
        self.usage = Usage()

    def next_step(self) -> Step | None:
        step, self._step = self._step, None
        return step

    def read(self, payload: bytes) -> list[Event]:
        events: list[Event] = []
        chunk = _decoded(payload)
        self._count(chunk)
        if text := chunk.get("content"):
            self._keep(text, chunk.get("tokens") or [])
            events.append(Text(text))
        if tokens := chunk.get("completion_probabilities"):
            events.append(Logprobs(tokens))
        if chunk.get("stop"):
            self._last = chunk
        else:
            events.append(Verbatim(chunk))
        return events

    def _count(self, chunk: Json) -> None:
        """After a lost worker, a chunk counts only the new step, and the client needs the total."""
        usage = self.usage
        usage.prompt = usage.prompt or chunk.get("tokens_evaluated", 0)
        usage.output = self._earlier_output + chunk.get("tokens_predicted", 0)
        if self._earlier_output:
            chunk |= {"tokens_evaluated": usage.prompt, "tokens_predicted": usage.output}

    def _keep(self, text: str, tokens: list[int]) -> None:
        is_one_token = len(tokens) == 1 and self.usage.output == self._counted + 1
        # The worker holds back text that might become a stop string, apart from its token.
        self._said.append(tokens[0] if is_one_token and not self._request.stop else text)
        self._text.append(text)
        self._counted = self.usage.output

    def can_resume(self, validated: bool) -> bool:
        if self._said and not self._counted:  # Its server does not count until the end.
            return False
        path, body, _ = self._first
        is_text = path == "/completion" and isinstance(body["prompt"], str | list)
        has_grammar = bool(body.get("grammar"))
        return not self._said or (
            is_text and (not has_grammar or may_lose_grammar(self._request, validated))
        )

    def resume(self) -> list[Event]:
        self._step, self._last = self._first, None
        self._earlier_output = self.usage.output = self._counted
        if not self._said:
            return []
        path, body, _ = self._first
        start = body["prompt"] if isinstance(body["prompt"], list) else [body["prompt"]]
        body = body | {"prompt": as_one_prompt([*start, *self._said])}
        if (limit := self._request.max_tokens) is not None:
            if self._counted >= limit:
                self._step = None
                self._last = {"content": "", "stop": True, "stop_type": "limit"}
                self._count(self._last)
                return self.end_step()
            body["n_predict"] = limit - self._counted
        self._step = Step(path, body, "".join(self._text))
        return []

    def end_step(self) -> list[Event]:
        if (last := self._last) is None:
            raise broken_stream()
        timings = last.get("timings") or {}
        self.usage.cached = min(max(timings.get("cache_n", 0), 0), self.usage.prompt)
        return [Finish(finish_reason(last), self.usage, timings, verbatim=last)]

    def hurry(self) -> list[Event]:
        return []  # It holds nothing back.

    def continue_with(self, bias: float) -> list[Event]:
        return []  # Plain text may end anywhere, so it never ends early.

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
