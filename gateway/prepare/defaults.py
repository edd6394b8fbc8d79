"""A profile fills in what the request leaves open."""

from dataclasses import replace

from gateway.chat.request import ChatRequest, Thinking
from gateway.presets.model import Profile


def apply_profile(request: ChatRequest, profile: Profile) -> ChatRequest:
    fields = dict(profile.fields)
    stop = fields.pop("stop", ())
    schema = fields.pop("json_schema", None)
    if request.schema is not None or request.tools or "grammar" in request.fields:
        schema = request.schema
        fields.pop("grammar", None)
    asked = request.thinking
    return replace(
        request,
        fields=fields | request.fields,
        schema=schema,
        stop=tuple(stop) if request.stop is None else request.stop,
        max_tokens=profile.max_tokens if request.max_tokens is None else request.max_tokens,
        template_kwargs={**profile.template_kwargs, **request.template_kwargs},
        thinking=Thinking(
            profile.thinking if asked.enabled is None else asked.enabled,
            asked.effort or profile.effort,
            profile.thinking_budget if asked.budget is None else asked.budget,
        ),
    )
