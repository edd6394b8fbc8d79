"""What a template is given: the request's messages, tools and kwargs, made safe and fitted."""

from dataclasses import dataclass, field

import msgspec

from gateway.chat.messages import Assistant, Tool
from gateway.chat.request import ChatRequest, Json, Thinking
from gateway.families.table import THINK
from gateway.presets.model import Profile
from gateway.prompt.boundaries import with_tags
from gateway.prompt.history.attachments import with_usable_attachments
from gateway.prompt.history.inline_thoughts import lift_inline_thought
from gateway.prompt.history.markers import BAR
from gateway.prompt.history.masking import Masking, structure_tags
from gateway.prompt.history.normalise import Normaliser
from gateway.prompt.history.pairing import pair_calls
from gateway.prompt.history.reminders import reminders_in_results
from gateway.prompt.history.repairs import (
    NO_FIELDS,
    History,
    fit_history,
    has_calls,
    has_text_beside_calls,
    split_prefill,
    with_call_ids,
    with_schema_shown,
    with_system_text,
)
from gateway.prompt.history.template_words import GAP, protect, template_words
from gateway.prompt.signature import as_instruction, as_tool, is_signature
from gateway.prompt.template.calls_in_text import with_calls_in_text
from gateway.prompt.template.chosen import Template, efforts_of
from gateway.prompt.template.thinking import ThinkingKwargs, ThinkingSource, settle
from gateway.prompt.template.tools import normal_tools
from gateway.prompt.template.tools_in_text import tool_instructions
from gateway.schemas.text import is_text


@dataclass
class Inputs:
    normaliser: Normaliser
    """It holds the media for which the history has placeholders."""
    history: History
    tools: list[Tool]
    kwargs: Json
    repairs: list[str] = field(default_factory=list)
    prefill: Assistant[str] | None = None
    prefill_closes_thought: bool = False
    answers_in_a_call: bool = False
    """`tools` holds only the answer's schema, and the answer is written as its arguments."""
    masked_tags: tuple[str, ...] | None = None
    """The tags that are masked along with the control tokens. None if nothing had to be masked."""


def inputs_for(template: Template, request: ChatRequest, profile: Profile) -> Inputs:
    inputs = _normalised(template, request, profile)
    if profile.repair_history:
        _mend(inputs, template)
    if profile.markers != "raw":
        _mask(inputs, template, has_tools=bool(request.tools))
    # The markers that we write from here on are meant, so they must not be masked.
    if inputs.tools and not request.tools:
        _place_schema(inputs, template, request)
    if inputs.tools and not template.traits.tools:
        _describe_tools(inputs, template)
    if profile.markers != "raw":
        _hide_template_words(inputs, template)
    if profile.repair_history and not template.traits.calls:
        syntax = template.family.calls if template.family else None
        inputs.history = [with_calls_in_text(message, syntax) for message in inputs.history]
    if template.model.prefill:
        inputs.history, inputs.prefill = split_prefill(inputs.history)
    if not template.is_forwarded:
        inputs.history = with_tags(inputs.history, request.messages, template.source)
    if profile.repair_history:
        _fit(inputs, template)
    if inputs.masked_tags is not None:
        inputs.repairs.append("marker")
    if not template.traits.text_beside_calls and any(map(has_text_beside_calls, inputs.history)):
        inputs.repairs.append("history_call_text")
    return inputs


def thinking_for(
    template: Template, request: ChatRequest, profile: Profile, kwargs: Json
) -> ThinkingKwargs:
    preset = Thinking(profile.thinking, profile.effort, profile.thinking_budget)
    sources = [
        ThinkingSource("preset", preset, profile.template_kwargs),
        ThinkingSource("request", request.thinking, kwargs),
    ]
    return settle(sources, template.traits, efforts_of(template.family))


def _normalised(template: Template, request: ChatRequest, profile: Profile) -> Inputs:
    model, normaliser = template.model, Normaliser()
    messages, notes = with_usable_attachments(
        request.messages, model.modalities, profile.fetch_media
    )
    history = normaliser.messages(messages)
    repairs = normaliser.repairs + notes
    # A worker can parse only the calls to tools that it has rendered itself.
    tools = normal_tools(request.tools if template.is_forwarded else request.listed_tools)
    if profile.schema_in_prompt and (schema := request.schema) is not None:
        if not _fits(schema, model.context_size):
            repairs.append("schema_not_shown")
        elif isinstance(schema, dict) and _has_schema_first(template, request):
            tools = [as_tool(schema)]  # As a tool, it is masked with the rest of the request.
        else:
            history = with_schema_shown(history, schema)
    inputs = Inputs(normaliser, history, tools, request.template_kwargs, repairs)
    if history and model.prefill and not has_calls(last := history[-1]):
        history[-1] = lift_inline_thought(last, _thought_tags(template))
        inputs.prefill_closes_thought = history[-1] is not last
    return inputs


def _has_schema_first(template: Template, request: ChatRequest) -> bool:
    """An agent may want a typed answer in only its last turn, and must not lose its cache to it."""
    if not (template.family and template.family.schema_first) or template.is_forwarded:
        return False
    return not (request.tools or is_text(request.schema) or request.schema in NO_FIELDS)


def _place_schema(inputs: Inputs, template: Template, request: ChatRequest) -> None:
    (tool,) = inputs.tools
    # A call's start leaves no place for a prefill or a thought, and its end would be in logprobs.
    is_plain_turn = not isinstance(inputs.history[-1], Assistant) and request.top_logprobs is None
    can_call = template.traits.tools and not template.speaks_of_thoughts
    inputs.answers_in_a_call = is_plain_turn and can_call and is_signature(tool)
    if not inputs.answers_in_a_call:
        inputs.history, inputs.tools = with_system_text(inputs.history, as_instruction(tool)), []


def _fits(schema: object, context_size: int) -> bool:
    """A token is about three characters, so this leaves two thirds of the context free."""
    return not context_size or len(msgspec.json.encode(schema)) <= context_size


def _thought_tags(template: Template) -> list[tuple[str, str]]:
    thoughts = (template.family.thought if template.family else None, THINK)
    return [(thought.open, thought.close) for thought in thoughts if thought]


def _mend(inputs: Inputs, template: Template) -> None:
    """Move thoughts out of the answers' text, and give every call its result."""
    if template.traits.reasoning_field:
        tags = _thought_tags(template)
        inputs.history = [lift_inline_thought(message, tags) for message in inputs.history]
    paired, repairs = pair_calls(inputs.history)
    inputs.history = reminders_in_results(paired, template.traits)
    inputs.repairs += repairs + (["history_system"] if inputs.history != paired else [])


def _describe_tools(inputs: Inputs, template: Template) -> None:
    if template.is_forwarded or not template.family:
        inputs.repairs.append("tools_not_shown")
        return
    instructions = tool_instructions(inputs.tools, template.family.calls)
    inputs.history = with_system_text(inputs.history, instructions)
    inputs.repairs.append("tools_described")


def _mask(inputs: Inputs, template: Template, has_tools: bool) -> None:
    """Keep a client's text from being read as the model's markup."""
    tags = structure_tags(template.source, template.family)
    masking = Masking(template.model.markers, tags, has_tools)
    if safe := masking.masked(inputs.history, inputs.tools, inputs.kwargs):
        inputs.history, inputs.tools, inputs.kwargs = safe
        inputs.masked_tags = tags


def _hide_template_words(inputs: Inputs, template: Template) -> None:
    tags = structure_tags(template.source, template.family)
    if eaten := template_words(template.source, tags):
        # We take a gap out again after rendering. What a worker renders needs a mask that stays.
        protected = protect(inputs.history, eaten, BAR if template.is_forwarded else GAP)
        if template.is_forwarded and protected != inputs.history:
            inputs.masked_tags = (*tags, *sorted(set().union(*eaten.values())))
        inputs.history = protected


def _fit(inputs: Inputs, template: Template) -> None:
    inputs.history, repairs = fit_history(inputs.history, template.traits)
    inputs.repairs += repairs
    if template.family and template.family.calls.call_id:
        inputs.history = with_call_ids(inputs.history, template.family.calls.call_id)
