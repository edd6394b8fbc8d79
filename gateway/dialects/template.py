"""One model's chat template: what it accepts, and a fitted history rendered by it."""

import jinja2

from gateway.chat.errors import GatewayError, bad_request
from gateway.chat.request import Json
from gateway.dialects.call_text import Preambles
from gateway.dialects.jinja import render
from gateway.dialects.traits import traits_of
from gateway.families.syntax import Efforts, Family
from gateway.prepare.reasoning import for_template
from gateway.prepare.tools import plain_tools
from gateway.prepare.traits import Traits

MAX_PROMPT_CHARACTERS = 128 << 20


def learn_traits(source: str, efforts: Efforts, forwarded: bool) -> Traits:
    try:
        return traits_of(source, efforts.kwarg) if source else Traits()
    except jinja2.TemplateSyntaxError as error:
        if forwarded:
            return Traits()
        message = f"The chat template is not valid Jinja (line {error.lineno}: {error.message})."
        raise GatewayError(
            500, f"{message} Try `dialect = worker`.", code="template_error"
        ) from error


def render_prompt(
    source: str, traits: Traits, family: Family, history: list[Json], variables: Json
) -> str:
    preambles = Preambles(family)
    if not traits.text_beside_calls:
        history = [preambles.set_aside(message) for message in history]
    variables = variables | {"messages": [for_template(message, traits) for message in history]}
    try:
        prompt = _render_with_any_tools(source, variables)
    except (MemoryError, OverflowError, RecursionError) as error:
        message = f"The chat template ran away: {type(error).__name__}."
        raise GatewayError(500, message, code="template_error") from error
    except Exception as error:
        raise bad_request(
            f"The model's chat template refused this request: {error}", "messages"
        ) from error
    if len(prompt) > MAX_PROMPT_CHARACTERS:
        raise GatewayError(
            500, "The chat template made a prompt of over 128 Mi characters.", code="template_error"
        )
    return preambles.put_back(prompt)


def _render_with_any_tools(source: str, variables: Json) -> str:
    try:
        return render(source, variables)
    except (jinja2.TemplateError, TypeError, RecursionError):
        if not variables.get("tools"):
            raise
        return render(source, variables | {"tools": plain_tools(variables["tools"])})
