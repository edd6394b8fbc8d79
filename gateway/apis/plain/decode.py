"""The bodies of /v1/completions, /completion and /infill, as requests for plain text."""

from typing import Annotated, Any

from msgspec import Meta, Struct

from gateway.apis.constraints import constrained, one_schema
from gateway.apis.openai_chat.decode import (
    MAX_CHOICES,
    REFUSED_FIELDS,
    ResponseFormat,
    StreamOptions,
    TokenLimit,
    passed_fields,
    schema_of,
)
from gateway.chat.errors import bad_request
from gateway.chat.limits import MAX_STOP_STRINGS
from gateway.chat.request import ChatRequest, Json
from gateway.chat.unsupported import refusal, refuse_fields
from gateway.dialects.plain import TextRequest
from gateway.observe.left_out import left_out
from gateway.observe.trace import Trace

Choices = Annotated[int, Meta(ge=1, le=MAX_CHOICES)] | None


class Body(Struct):
    """The fields that we read. All others pass through to the worker."""

    model: str | None = None
    prompt: str | list[Any] | Json | None = None
    n_predict: TokenLimit = None
    max_completion_tokens: TokenLimit = None
    max_tokens: TokenLimit = None
    stop: str | Annotated[list[str], Meta(max_length=MAX_STOP_STRINGS)] | None = None
    n: Choices = None
    n_cmpl: Choices = None
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    response_fields: list[str] | None = None
    json_schema: Json | bool | None = None
    response_format: ResponseFormat | None = None
    suffix: str | None = None
    echo: bool | None = None
    best_of: int | None = None
    logprobs: Annotated[int, Meta(ge=0, le=100)] | None = None


def decode(raw: Json, body: Body, model: str, trace: Trace, infill: bool) -> TextRequest:
    if not body.prompt and not infill and not body.suffix:
        raise bad_request("`prompt` must not be empty.", "prompt")
    refuse_fields(raw, REFUSED_FIELDS)
    prompts, settings = _prompts(body), constrained(_settings(raw, body, model), raw)
    if len(prompts) * settings.choices > MAX_CHOICES:
        raise bad_request(f"`prompt` and `n` ask for more than {MAX_CHOICES} choices.", "prompt")
    if body.suffix:
        if not isinstance(body.prompt or "", str):
            raise bad_request("With `suffix`, `prompt` must be one text.", "prompt")
        settings.fields |= {"input_prefix": body.prompt or "", "input_suffix": body.suffix}
        prompts = [""]
    for name in ("input_prefix", "input_suffix"):
        if infill and not isinstance(settings.fields.get(name), str | list):
            raise bad_request(f"`{name}` must be text or a list of tokens.", name)
    if (body.best_of or 0) > settings.choices:
        left_out(trace, "field", "best_of")
    all_text = all(isinstance(prompt, str) for prompt in prompts)
    if body.echo and (body.logprobs is not None or not all_text):
        raise refusal("field", "echo, with logprobs or tokens", "echo")
    return TextRequest(settings, "/infill" if infill or body.suffix else "/completion", prompts)


def _prompts(body: Body) -> list[Any]:
    if not body.prompt or not _is_several(body.prompt):
        return [body.prompt or ""]
    if any(map(_is_several, body.prompt)):
        raise bad_request("Each prompt in `prompt` must be text or a list of tokens.", "prompt")
    return list(body.prompt)


def _is_several(prompt: object) -> bool:
    """A list that has a token id in it is one prompt."""
    return isinstance(prompt, list) and not any(isinstance(part, int) for part in prompt)


def _settings(raw: Json, body: Body, model: str) -> ChatRequest:
    stop = [body.stop] if isinstance(body.stop, str) else body.stop
    limits = (body.n_predict, body.max_completion_tokens, body.max_tokens)
    return ChatRequest(
        model=model,
        messages=[],
        schema=one_schema(schema_of(body.response_format), body.json_schema),
        max_tokens=next((limit for limit in limits if limit is not None), None),
        stop=None if stop is None else tuple(stop),
        choices=body.n or body.n_cmpl or 1,
        top_logprobs=body.logprobs,
        stream=bool(body.stream),
        fields=passed_fields(raw, Body.__struct_fields__),
    )
