"""A profile fills in what the request leaves open. Thinking needs the template, and comes later."""

from dataclasses import replace
from itertools import takewhile

from gateway.chat.errors import bad_request
from gateway.chat.messages import Message, System, message_from
from gateway.chat.request import ChatRequest, Thinking
from gateway.presets.model import Profile
from gateway.prompt.sampling import check_sampling, with_biases_as_pairs, with_numbers
from gateway.prompt.template.thinking import BUDGET_KWARG, SWITCHES


def apply_profile(request: ChatRequest, profile: Profile) -> ChatRequest:
    if profile.forced:
        request = _without_forced(request, profile)
    fields = dict(profile.fields)
    stop = fields.pop("stop", ())
    schema = fields.pop("json_schema", None)
    constrained = request.schema is not None or bool(request.callable_tools)
    if constrained and request.fields.get("grammar"):
        raise bad_request(
            "`grammar` cannot be used with tools or a schema. Send only one of them.", "grammar"
        )
    if constrained or "grammar" in request.fields:
        schema = request.schema
        fields.pop("grammar", None)
    fields = with_numbers(with_biases_as_pairs(fields | request.fields))
    check_sampling(fields)
    max_tokens = profile.max_tokens if request.max_tokens is None else request.max_tokens
    return replace(
        request,
        messages=_with_opening(request.messages, profile),
        fields=fields,
        schema=schema,
        stop=tuple(stop) if request.stop is None else request.stop,
        max_tokens=None if max_tokens == -1 else max_tokens,
    )


def _with_opening(messages: list[Message], profile: Profile) -> list[Message]:
    """The chat's own system prompt, or else the profile's, and then the profile's messages."""
    if not messages or not (profile.system_prompt or profile.messages):
        return messages
    system = list(takewhile(lambda message: isinstance(message, System), messages))
    rest = messages[len(system) :]
    if not system and profile.system_prompt:
        system = [System(profile.system_prompt)]
    return [*system, *(message_from(role, text) for role, text in profile.messages), *rest]


def _without_forced(request: ChatRequest, profile: Profile) -> ChatRequest:
    """What the client said of these is left open, for the profile or the worker to fill in."""
    forced, thinking = set(profile.forced), request.thinking
    ignored_kwargs: set[str] = set()
    if "template_kwargs" in forced:
        ignored_kwargs |= request.template_kwargs.keys()
        forced |= {"thinking"} if profile.template_kwargs.keys() & SWITCHES.keys() else set()
        forced |= {"effort"} if "reasoning_effort" in profile.template_kwargs else set()
    if "thinking" in forced:  # An effort or a budget switches it too.
        thinking = Thinking()
        ignored_kwargs |= {*SWITCHES, "reasoning_effort", BUDGET_KWARG}
    if "effort" in forced:
        thinking = replace(thinking, effort=None)
        ignored_kwargs.add("reasoning_effort")
    if "thinking_budget" in forced:
        thinking = replace(thinking, budget=None)
        ignored_kwargs.add(BUDGET_KWARG)
    kwargs = request.template_kwargs
    return replace(
        request,
        fields={name: value for name, value in request.fields.items() if name not in forced},
        thinking=thinking,
        template_kwargs={name: kwargs[name] for name in kwargs if name not in ignored_kwargs},
        max_tokens=None if "max_tokens" in forced else request.max_tokens,
        stop=None if "stop" in forced else request.stop,
    )
