"""The bodies of /v1/completions, /completion and /infill, as requests for plain text."""

from typing import Any

from gateway.apis.constraints import constrained
from gateway.apis.openai_chat.decode import MAX_CHOICES, REFUSED_FIELDS, CommonBody, TopLogprobs
from gateway.chat.errors import bad_request
from gateway.chat.request import Json
from gateway.chat.unsupported import refusal, refuse_fields
from gateway.dialects.plain import TextRequest
from gateway.observe.left_out import left_out
from gateway.observe.trace import Trace


class Body(CommonBody):
    """The fields that we read. All others pass through to the worker."""

    prompt: str | list[Any] | Json | None = None
    response_fields: list[str] | None = None
    suffix: str | None = None
    echo: bool | None = None
    best_of: int | None = None
    logprobs: TopLogprobs = None


def decode(raw: Json, body: Body, model: str, trace: Trace, infill: bool) -> TextRequest:
    if not body.prompt and not infill and not body.suffix:
        raise bad_request("`prompt` must not be empty.", "prompt")
    refuse_fields(raw, REFUSED_FIELDS)
    prompts, settings = _prompts(body), constrained(body.request(raw, body.__struct_fields__), raw)
    settings.model, settings.top_logprobs = model, body.logprobs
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
    if not body.prompt or not is_batch(body.prompt):
        return [body.prompt or ""]
    if any(map(is_batch, body.prompt)):
        raise bad_request("Each prompt in `prompt` must be text or a list of tokens.", "prompt")
    return list(body.prompt)


def is_batch(prompt: object) -> bool:
    """Whether it is several prompts. A list with a token id in it is a single prompt."""
    return isinstance(prompt, list) and not any(isinstance(part, int) for part in prompt)
