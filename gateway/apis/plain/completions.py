"""/v1/completions, /completion and /infill."""

import time
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from gateway.apis.fields import convert
from gateway.apis.openai_chat.decode import MAX_CHOICES, StreamOptions, TokenLimit
from gateway.apis.plain.generate import Job, generate, hit_limit, whole_choices
from gateway.apis.unsupported import left_out, refusal
from gateway.chat.errors import GatewayError, bad_request
from gateway.chat.limits import MAX_STOP_STRINGS
from gateway.chat.request import Json
from gateway.chat.trace import Trace
from gateway.web.errors import error_event
from gateway.web.responder import Responder

Choices = Annotated[int, Meta(ge=1, le=MAX_CHOICES)] | None


class Body(Struct):
    """The fields that we read. All others pass through to the worker."""

    model: str | None = None
    prompt: str | list[Any] | Json | None = None
    n_predict: TokenLimit = None
    max_tokens: TokenLimit = None
    stop: str | Annotated[list[str], Meta(max_length=MAX_STOP_STRINGS)] | None = None
    n: Choices = None
    n_cmpl: Choices = None
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    response_fields: list[str] | None = None
    suffix: str | None = None
    echo: bool | None = None
    best_of: int | None = None
    logprobs: Annotated[int, Meta(ge=0, le=100)] | None = None


def decode(raw: Json, body: Body, model: str, infill: bool) -> Job:
    if not body.prompt and not infill and not body.suffix:
        raise bad_request("`prompt` must not be empty.", "prompt")
    prompt = body.prompt or ""
    # A list that has a token id in it is one prompt.
    several = isinstance(prompt, list) and not any(isinstance(part, int) for part in prompt)
    prompts, choices = list(prompt) if several else [prompt], body.n or body.n_cmpl or 1
    if any(
        isinstance(one, list) and not any(isinstance(part, int) for part in one) for one in prompts
    ):
        raise bad_request("Each prompt in `prompt` must be text or a list of tokens.", "prompt")
    if len(prompts) * choices > MAX_CHOICES:
        raise bad_request(f"`prompt` and `n` ask for more than {MAX_CHOICES} choices.", "prompt")
    fields = {name: value for name, value in raw.items() if name not in Body.__struct_fields__}
    fields["n_predict"] = body.max_tokens if body.n_predict is None else body.n_predict
    fields["stop"] = [body.stop] if isinstance(body.stop, str) else body.stop
    if body.logprobs is not None:
        fields["n_probs"] = max(body.logprobs, 1)
    if body.suffix:
        if not isinstance(prompt, str):
            raise bad_request("With `suffix`, `prompt` must be one text.", "prompt")
        fields, prompts = fields | {"input_prefix": prompt, "input_suffix": body.suffix}, [""]
    for name in ("input_prefix", "input_suffix") if infill else ():
        if not isinstance(fields.get(name), str | list):
            raise bad_request(f"`{name}` must be text or a list of tokens.", name)
    path = "/infill" if infill or body.suffix else "/completion"
    return Job(model, path, prompts, fields, bool(body.stream), choices)


class NativeEncoder:
    media_type = "text/event-stream"

    def __init__(self, job: Job, body: Body, trace: Trace) -> None:
        self._job = job
        self._body = body
        self._trace = trace

    def whole(self, choices: list[Json]) -> Json | list[Json]:
        tokens: Json = {} if self._job.fields.get("return_tokens") else {"tokens": []}
        answers = [self._chunk(choice | tokens) for choice in choices]
        return answers if answers[1:] else answers[0]

    def start(self) -> bytes:
        return b""

    def encode(self, batch: list[Json]) -> bytes:
        return b"".join([_frame(self._chunk(chunk)) for chunk in batch])

    def keep_alive(self) -> bytes:
        return b":\n\n"

    def end(self) -> bytes:
        return b""

    def fail(self, error: GatewayError) -> bytes:
        return error_event(self._trace.route, error)

    def _chunk(self, chunk: Json) -> Json:
        if not chunk.get("stop"):
            return chunk
        chunk = chunk | {"model": self._trace.answering_as(self._job.model)}
        # Chosen here and not by the worker, which would leave out the counts that limits need.
        paths = self._body.response_fields
        return (
            {path: value for path in paths if (value := _at(chunk, path)) is not None}
            if paths
            else chunk
        )


class OpenAIEncoder(NativeEncoder):
    def __init__(self, job: Job, body: Body, trace: Trace) -> None:
        super().__init__(job, body, trace)
        self._created = int(time.time())
        self._lengths: dict[int, int] = {}

    def whole(self, choices: list[Json]) -> Json:
        return self._envelope([self._choice(choice) for choice in choices]) | self._totals()

    def end(self) -> bytes:
        wanted = self._body.stream_options and self._body.stream_options.include_usage
        return (
            _frame(self._envelope([]) | self._totals()) if wanted else b""
        ) + b"data: [DONE]\n\n"

    def _chunk(self, chunk: Json) -> Json:
        return self._envelope([self._choice(chunk)])

    def _choice(self, chunk: Json) -> Json:
        index, text = chunk["index"], chunk.get("content", "")
        echo = (
            self._job.prompts[index // self._job.choices]
            if self._body.echo and index not in self._lengths
            else ""
        )
        offset = self._lengths.get(index, len(echo))
        self._lengths[index] = offset + len(text)
        logprobs = self._logprobs(chunk.get("completion_probabilities") or [], offset)
        reason = ("length" if hit_limit(chunk) else "stop") if chunk.get("stop") else None
        return {"index": index, "text": echo + text, "logprobs": logprobs, "finish_reason": reason}

    def _logprobs(self, tokens: list[Json], offset: int) -> Json | None:
        if (top := self._body.logprobs) is None:
            return None
        offsets = []
        for token in tokens:
            offsets.append(offset)
            offset += len(token["token"])
        return {
            "tokens": [token["token"] for token in tokens],
            "token_logprobs": [token.get("logprob") for token in tokens],
            "top_logprobs": [
                {o["token"]: o["logprob"] for o in t.get("top_logprobs", [])[:top]} for t in tokens
            ],
            "text_offset": offsets,
        }

    def _envelope(self, choices: list[Json]) -> Json:
        head = {
            "id": f"cmpl-{self._trace.id}",
            "object": "text_completion",
            "created": self._created,
        }
        return head | {"model": self._trace.answering_as(self._job.model), "choices": choices}

    def _totals(self) -> Json:
        usage = self._trace.usage
        counts = {
            "prompt_tokens": usage.prompt,
            "completion_tokens": usage.output,
            "total_tokens": usage.prompt + usage.output,
            "prompt_tokens_details": {"cached_tokens": usage.cached},
        }
        return {"usage": counts, "timings": self._trace.finishes[0].timings}


async def complete(http: Responder) -> None:
    raw, route = await http.read_request(), http.trace.route
    body = convert(raw, Body)
    job = decode(raw, body, body.model or http.query("model"), infill=route == "/infill")
    if (body.best_of or 0) > job.choices:
        left_out(http.trace, "field", "best_of")
    if body.echo and (
        body.logprobs is not None or not all(isinstance(prompt, str) for prompt in job.prompts)
    ):
        raise refusal("field", "echo, with logprobs or tokens", "echo")
    encoder = (OpenAIEncoder if route.startswith("/v1/") else NativeEncoder)(job, body, http.trace)
    if job.stream:
        await http.send_stream(encoder, generate(http, job))
    else:
        await http.send_json(encoder.whole(await whole_choices(generate(http, job))))


def _at(value: Any, path: str) -> Any:
    for key in path.split("/"):
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _frame(chunk: Json) -> bytes:
    return b"data: " + msgspec.json.encode(chunk) + b"\n\n"
