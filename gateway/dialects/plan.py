"""All the work on a request that comes before the first token. It is pure, and runs in the sandbox."""

import secrets
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import jinja2
import msgspec

from gateway.chat.errors import GatewayError, bad_request
from gateway.chat.request import ChatRequest, Json, Thinking
from gateway.dialects.call_text import with_calls_in_text
from gateway.dialects.families import BY_NAME, THINK, family_of
from gateway.dialects.grammar import Grammar, eager_grammar, lazy_grammar
from gateway.dialects.jinja import render
from gateway.dialects.opening import Opening, open_turn
from gateway.dialects.syntax import Efforts, Family
from gateway.dialects.traits import traits_of
from gateway.prepare.history import fit_history, split_prefill
from gateway.prepare.messages import Normaliser, normal_tools
from gateway.prepare.reasoning import arguments_as_text, for_template, lift_inline_thought
from gateway.prepare.thinking import Switch, Wish, settle
from gateway.prepare.traits import Traits
from gateway.presets.model import Profile

MAX_PROMPT_CHARACTERS = 128 << 20
MEDIA_NONCE = secrets.token_hex(8)


@dataclass(frozen=True)
class ModelText:
    """What a prompt depends on, besides the request."""

    template: str
    tool_template: str = ""
    bos: str = ""
    eos: str = ""
    add_bos: bool = False
    media_marker: str = "<__media__>"
    prefill: bool = True


@dataclass
class Plan:
    family: str | None
    """None for forwarding."""
    switch: Switch
    repairs: list[str]
    media: list[Json] = field(default_factory=list)
    grammar: Grammar | None = None
    opening: Opening = field(default_factory=Opening)
    prompt: str = ""
    messages: list[Json] = field(default_factory=list)
    """For forwarding, like `tools`."""
    tools: list[Json] = field(default_factory=list)


def make_plan(model: ModelText, request: ChatRequest, profile: Profile) -> Plan:
    source = (request.tools and model.tool_template) or model.template
    family = _family(model.tool_template or model.template, profile.dialect) if source else None
    efforts = known.efforts if (known := family or _family(source, "auto")) else Efforts()
    traits = _traits(source, efforts, required=family is not None)
    preset = Thinking(profile.thinking, profile.effort, profile.thinking_budget)
    wishes = [
        Wish("preset", preset, profile.template_kwargs),
        Wish("request", request.thinking, request.template_kwargs),
    ]
    switch = settle(wishes, traits, efforts)

    normaliser = Normaliser(MEDIA_NONCE)
    history, tools = normaliser.messages(request.messages), normal_tools(request.tools)
    if traits.reasoning_field:
        tags = [(thought.open, thought.close) for thought in (known and known.thought, THINK) if thought]
        history = [lift_inline_thought(message, tags) for message in history]
    history, prefill = split_prefill(history) if model.prefill else (history, None)
    if not traits.calls:
        history = [with_calls_in_text(message, family.calls if family else None) for message in history]
    history, repairs = fit_history(history, traits)
    plan = Plan(family.name if family else None, switch, normaliser.repairs + repairs)

    if family is None:
        history += [prefill] if prefill else []
        plan.messages = [normaliser.with_media(arguments_as_text(message)) for message in history]
        plan.media, plan.tools = normaliser.media, tools
        return plan
    variables = switch.kwargs | {"messages": [for_template(m, traits) for m in history], "tools": tools}
    prompt = _render(source, {"bos_token": model.bos, "eos_token": model.eos} | variables)
    # A grammar of the client's own holds from the first token, which leaves no room for a thought.
    think = False if request.fields.get("grammar") else switch.thinking.enabled
    prompt, plan.opening = open_turn(family, prompt, think, prefill)
    # The worker adds its own.
    prompt = prompt.removeprefix(model.bos) if model.add_bos else prompt
    plan.media = [normaliser.media[int(index)] for index in normaliser.placeholder.findall(prompt)]
    plan.prompt = normaliser.placeholder.sub(lambda _: model.media_marker, prompt)
    plan.grammar = _turn_grammar(
        family, request, tools, plan.opening, thinks=think is not False and _thinks(family, source)
    )
    return plan


_family = lru_cache(maxsize=64)(family_of)


def _thinks(family: Family, source: str) -> bool:
    return bool(family.thought and (family.thought.open in source or "think" in source))


def _traits(source: str, efforts: Efforts, required: bool) -> Traits:
    try:
        return traits_of(source, efforts.kwarg) if source else Traits()
    except jinja2.TemplateSyntaxError as error:
        if not required:
            return Traits()
        message = (
            f"The chat template is not valid Jinja (line {error.lineno}: {error.message}). Try `dialect = worker`."
        )
        raise GatewayError(500, message, code="template_error") from error


def _render(source: str, variables: dict[str, Any]) -> str:
    if not variables["tools"]:
        del variables["tools"]
    try:
        prompt = render(source, variables)
    except (MemoryError, OverflowError, RecursionError) as error:
        raise GatewayError(
            500, f"The chat template ran away: {type(error).__name__}.", code="template_error"
        ) from error
    except Exception as error:
        raise bad_request(f"The model's chat template refused this request: {error}", "messages") from error
    if len(prompt) > MAX_PROMPT_CHARACTERS:
        raise GatewayError(500, "The chat template made a prompt of over 128 Mi characters.", code="template_error")
    return prompt


def _turn_grammar(
    family: Family, request: ChatRequest, tools: list[Json], opening: Opening, thinks: bool
) -> Grammar | None:
    names = {tool["function"]["name"] for tool in request.callable_tools}
    schemas = {
        tool["function"]["name"]: tool["function"]["parameters"] for tool in tools if tool["function"]["name"] in names
    }
    required = request.tool_choice == "required"
    # A grammar starts at its root, so it cannot hold an answer that is half written.
    eager = required or (request.schema is not None and not opening.answer)
    if not eager and not schemas:
        return None
    several = request.parallel_tool_calls is not False and not (required and len(request.allowed_tools) == 1)
    wanted = msgspec.json.encode([None if required else request.schema, schemas])
    return _grammar(family.name, wanted, eager, several, thinks and not opening.thought_ended)


@lru_cache(maxsize=32)
def _grammar(family: str, wanted: bytes, eager: bool, several: bool, may_think: bool) -> Grammar:
    schema, tools = msgspec.json.decode(wanted)
    if eager:
        return eager_grammar(BY_NAME[family], schema, tools, several=several, may_think=may_think)
    return lazy_grammar(BY_NAME[family], tools)
