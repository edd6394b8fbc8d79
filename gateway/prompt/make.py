"""Makes the prompt of one request, in the form that the model's dialect takes."""

from dataclasses import dataclass, replace

from gateway.chat.errors import GatewayError
from gateway.chat.messages import Media, Tool
from gateway.chat.request import ChatRequest, Json
from gateway.families.table import PLAIN, THINK
from gateway.observe.misses.footprint import Footprint, footprint_of
from gateway.presets.model import Profile
from gateway.prompt.boundaries import Boundaries, without_tags
from gateway.prompt.grammar.constraints import (
    answer_grammar,
    arguments_grammar,
    foreign_format,
    forwarded_format,
    forwarded_tools,
    turn_grammar,
)
from gateway.prompt.grammar.turn import Grammar
from gateway.prompt.history.markers import mask_for
from gateway.prompt.history.repairs import text_before_calls
from gateway.prompt.inputs import Inputs, inputs_for, thinking_for
from gateway.prompt.model import ModelText
from gateway.prompt.opening import Opening, open_turn
from gateway.prompt.signature import CALL_START
from gateway.prompt.template.chosen import Template, choose_template
from gateway.prompt.template.hidden_fields import shown_whole
from gateway.prompt.template.render import render_prompt
from gateway.prompt.template.thinking import ThinkingKwargs
from gateway.prompt.template.tools import normal_tools
from gateway.prompt.template.wire import message_dict, tool_dict
from gateway.schemas.text import is_text


@dataclass
class Prompt:
    """What the prompts of both dialects have."""

    switch: ThinkingKwargs
    footprint: Footprint
    repairs: list[str]
    media: list[Media]
    masked_tags: tuple[str, ...] | None
    """The tags to unmask in the reply, along with control tokens. None if nothing is masked."""
    opening: Opening


@dataclass
class RenderedPrompt(Prompt):
    family: str
    text: str
    boundaries: Boundaries
    grammar: Grammar | None
    plain_markers: list[int]
    """Offsets of the client's own markers that are sent as ordinary text, for `markers = keep`."""


@dataclass
class ForwardedPrompt(Prompt):
    messages: list[Json]
    """A content with media is a list of typed parts, since the media has yet to be fetched."""
    fields: Json
    """The tools and the constraint, as the worker's chat route takes them."""
    answer_grammar: str
    """For an answer that has to be continued under its schema."""
    can_prefill: bool


def make_prompt(
    model: ModelText, request: ChatRequest, profile: Profile
) -> RenderedPrompt | ForwardedPrompt:
    template = choose_template(model, request, profile)
    inputs = inputs_for(template, request, profile)
    switch = thinking_for(template, request, profile, inputs.kwargs)
    if template.is_forwarded:
        return _forwarded(template, request, inputs, switch)
    return _rendered(template, request, inputs, switch, keep_markers=profile.markers == "keep")


def _rendered(
    template: Template,
    request: ChatRequest,
    inputs: Inputs,
    switch: ThinkingKwargs,
    keep_markers: bool,
) -> RenderedPrompt:
    model, family = template.model, template.family or PLAIN
    listed = _shown_whole(template, inputs, inputs.tools)
    text = render_prompt(template, inputs.history, listed, switch.kwargs)
    # A client's own grammar holds from the first token, which leaves no room for a thought.
    no_thought = inputs.prefill_closes_thought or request.fields.get("grammar")
    think = False if no_thought else switch.thinking.enabled
    always_thinks = family.always_thinks and _may_think_unasked(template)
    text, opening = open_turn(
        replace(family, always_thinks=always_thinks), text, think, inputs.prefill
    )
    if inputs.answers_in_a_call:
        text, opening = text + CALL_START, replace(opening, in_call=True)
    if model.add_bos:  # The worker adds its own.
        text = text.removeprefix(model.bos)
    text, media = inputs.normaliser.with_markers(text, model.media_marker)
    text, boundaries = without_tags(text, family)
    masked_tags, tools, plain_markers = inputs.masked_tags, normal_tools(request.tools), list[int]()
    # A prompt with media cannot be sent as a mix of text and tokens, so it stays masked.
    if keep_markers and masked_tags is not None and not inputs.normaliser.media:
        text, plain_markers = mask_for(model.markers, masked_tags).unmask_with_places(text)
        boundaries = boundaries.without(plain_markers)
        masked_tags = None
    if masked_tags is not None:  # The model copies a tool's names and values as it has seen them.
        tools = mask_for(model.markers).mask(tools)
    return RenderedPrompt(
        switch=switch,
        footprint=footprint_of(request),
        repairs=inputs.repairs,
        media=media,
        masked_tags=masked_tags,
        opening=opening,
        family=family.name,
        text=text,
        boundaries=boundaries,
        grammar=_grammar(template, request, tools, switch, opening),
        plain_markers=plain_markers,
    )


def _shown_whole(template: Template, inputs: Inputs, tools: list[Tool]) -> list[Tool]:
    if not template.source or not template.traits.tools:
        return tools
    if (whole := shown_whole(template.source, tools)) != tools:
        inputs.repairs.append("tool_fields")
    return whole


def _may_think_unasked(template: Template) -> bool:
    """Some models of a family that always thinks have no thoughts, or a switch of their own."""
    thought = template.family.thought if template.family else None
    knows_thoughts = thought is not None and thought.close in template.source
    return knows_thoughts and not template.traits.effort_is_the_switch


def _grammar(
    template: Template,
    request: ChatRequest,
    tools: list[Tool],
    switch: ThinkingKwargs,
    opening: Opening,
) -> Grammar | None:
    if opening.in_call:
        return arguments_grammar(request)
    family = template.family or PLAIN
    marks_thoughts = family.thought is not None and template.speaks_of_thoughts
    thinks = marks_thoughts and switch.thinking.enabled is not False
    return turn_grammar(family, request, tools, opening, thinks)


def _forwarded(
    template: Template, request: ChatRequest, inputs: Inputs, switch: ThinkingKwargs
) -> ForwardedPrompt:
    model, schema = template.model, request.schema
    if not template.traits.text_beside_calls and template.traits.repeated_roles:
        inputs.history = text_before_calls(inputs.history)
    prefill = [inputs.prefill] if inputs.prefill and inputs.prefill.content else []
    messages = [
        message_dict(message, arguments_as_text=True)
        | {"content": inputs.normaliser.with_media(message.content)}
        for message in [*inputs.history, *prefill]
    ]
    fields: Json = {}
    for_answer = ""
    if inputs.tools:
        tools = _shown_whole(
            template, inputs, forwarded_tools(request, inputs.tools, model.foreign)
        )
        fields["tools"] = list(map(tool_dict, tools))
    if schema is not None and model.foreign:
        fields |= foreign_format(schema)
    elif schema is not None:
        for_answer = answer_grammar(request)
        grammar = None
        if not inputs.tools:
            grammar = for_answer if prefill else _own_grammar(template, request, inputs, switch)
        if grammar:
            fields["grammar"] = grammar
        elif not prefill and not is_text(schema):
            fields["response_format"] = forwarded_format(schema)
    return ForwardedPrompt(
        switch=switch,
        footprint=footprint_of(request),
        repairs=inputs.repairs,
        media=inputs.normaliser.media,
        masked_tags=inputs.masked_tags,
        opening=Opening(answer=prefill[0].content if prefill else ""),
        messages=messages,
        fields=fields,
        answer_grammar=for_answer,
        can_prefill=model.prefill,
    )


def _own_grammar(
    template: Template, request: ChatRequest, inputs: Inputs, switch: ThinkingKwargs
) -> str | None:
    """For a forwarded turn, if we can tell how its prompt ends and how a thought is marked."""
    if not template.family and template.speaks_of_thoughts and THINK.open not in template.source:
        return None
    family, kwargs = template.family or PLAIN, {"enable_thinking": True} | switch.kwargs
    try:
        text = render_prompt(template, inputs.history, [], kwargs)
    except GatewayError:
        return None
    opening = open_turn(family, text, None, None)[1]
    grammar = _grammar(template, request, [], switch, opening)
    in_thought = family.thought and opening.lead == family.thought.open
    return grammar.text("thought" if in_thought else "start") if grammar else None
