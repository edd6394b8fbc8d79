"""Plain text as llama-server's own chunks, or as OpenAI's text completions."""

import time
from typing import Any, assert_never

from gateway.apis.openai_chat.encode import totals
from gateway.apis.plain.decode import Body
from gateway.chat.errors import GatewayError
from gateway.chat.events import (
    Begin,
    CallArguments,
    CallEnd,
    CallStart,
    ClientEvent,
    Finish,
    Logprobs,
    Reasoning,
    Reply,
    Text,
    Verbatim,
)
from gateway.chat.request import Json
from gateway.dialects.plain import TextRequest, finish_reason
from gateway.web.errors import openai_error
from gateway.web.sse import COMMENT, DONE, data_event


class NativeEncoder:
    media_type = "text/event-stream"

    def __init__(self, request: TextRequest, body: Body, request_id: str) -> None:
        self._request = request
        self._body = body
        self._id = request_id
        self._model = request.settings.model
        self._finishes: list[Finish] = []

    def encode(self, event: ClientEvent) -> bytes:
        index = {"index": len(self._finishes)}
        match event:
            case Verbatim():
                return data_event(self._shaped(event.chunk | index))
            case Finish():
                self._finishes.append(event)
                return data_event(self._shaped((event.verbatim or {}) | index))
            case Begin():
                self._model = event.other_name or self._model
                return b""
            case Text() | Logprobs() | Reasoning() | CallStart() | CallArguments() | CallEnd():
                return b""  # The chunks hold all that there is.
            case _:
                assert_never(event)

    def heartbeat(self) -> bytes:
        return COMMENT

    def end(self) -> bytes:
        return b""

    def fail(self, error: GatewayError) -> bytes:
        return data_event(openai_error(error))

    def whole(self, replies: list[Reply]) -> Json | list[Json]:
        answers = [self._shaped(chunk) for chunk in self._whole_chunks(replies)]
        return answers if len(answers) > 1 else answers[0]

    def _whole_chunks(self, replies: list[Reply]) -> list[Json]:
        """Each choice as llama-server gives it unstreamed."""
        chunks = []
        for index, reply in enumerate(replies):
            whole = {"index": index, "content": reply.text, "tokens": []}
            if self._request.settings.fields.get("return_tokens"):
                whole["tokens"] = [token for c in reply.chunks for token in c.get("tokens") or ()]
            if logprobs := reply.logprobs:
                whole["completion_probabilities"] = logprobs
            chunks.append((reply.finish.verbatim or {}) | whole)
        return chunks

    def _shaped(self, chunk: Json) -> Json:
        if not chunk.get("stop"):
            return chunk
        chunk = chunk | {"model": self._model}
        # The worker could select these, but would then omit the token counts that we charge.
        if paths := self._body.response_fields:
            return {path: value for path in paths if (value := _at(chunk, path)) is not None}
        return chunk


class OpenAIEncoder(NativeEncoder):
    def __init__(self, request: TextRequest, body: Body, request_id: str) -> None:
        super().__init__(request, body, request_id)
        self._created = int(time.time())
        self._lengths: dict[int, int] = {}

    def end(self) -> bytes:
        options = self._body.stream_options
        if not (options and options.include_usage):
            return DONE
        return data_event(self._envelope([]) | totals(self._finishes, with_reasoning=False)) + DONE

    def whole(self, replies: list[Reply]) -> Json:
        choices = [self._choice(chunk) for chunk in self._whole_chunks(replies)]
        finishes = [reply.finish for reply in replies]
        return self._envelope(choices) | totals(finishes, with_reasoning=False)

    def _shaped(self, chunk: Json) -> Json:
        return self._envelope([self._choice(chunk)])

    def _choice(self, chunk: Json) -> Json:
        index, text, echo = chunk["index"], chunk.get("content", ""), ""
        if self._body.echo and index not in self._lengths:
            echo = self._request.prompts[index // self._request.settings.choices]
        offset = self._lengths.get(index, len(echo))
        self._lengths[index] = offset + len(text)
        logprobs = self._logprobs(chunk.get("completion_probabilities") or [], offset)
        reason = finish_reason(chunk) if chunk.get("stop") else None
        return {"index": index, "text": echo + text, "logprobs": logprobs, "finish_reason": reason}

    def _logprobs(self, tokens: list[Json], offset: int) -> Json | None:
        if (top := self._body.logprobs) is None:
            return None
        offsets, alternatives = [], []
        for token in tokens:
            offsets.append(offset)
            offset += len(token["token"])
            others = token.get("top_logprobs", [])[:top]
            alternatives.append({other["token"]: other["logprob"] for other in others})
        return {
            "tokens": [token["token"] for token in tokens],
            "token_logprobs": [token.get("logprob") for token in tokens],
            "top_logprobs": alternatives,
            "text_offset": offsets,
        }

    def _envelope(self, choices: list[Json]) -> Json:
        head = {"id": f"cmpl-{self._id}", "object": "text_completion", "created": self._created}
        return head | {"model": self._model, "choices": choices}


def _at(value: Any, path: str) -> Any:
    for key in path.split("/"):
        value = value.get(key) if isinstance(value, dict) else None
    return value
