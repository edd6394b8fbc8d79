"""One model's chat template: what it accepts, and a fitted history rendered by it."""

import jinja2

from gateway.chat.errors import GatewayError, bad_request
from gateway.chat.messages import TextMessage, Tool
from gateway.chat.request import Json
from gateway.families.syntax import Efforts, Family
from gateway.prompt.template.calls_in_text import Preambles
from gateway.prompt.template.jinja import render
from gateway.prompt.template.probe import traits_of
from gateway.prompt.template.tools import plain_tools
from gateway.prompt.template.traits import Traits
from gateway.prompt.template.wire import for_template, tool_dict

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
    source: str,
    traits: Traits,
    family: Family,
    history: list[TextMessage],
    tools: list[Tool],
    variables: Json,
) -> str:
    preambles = Preambles(family)
    if not traits.text_beside_calls:
        history = [preambles.set_aside(message) for message in history]
    variables = variables | {"messages": [for_template(message, traits) for message in history]}
    try:
        prompt = _render_with_any_tools(source, tools, variables)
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


def _render_with_any_tools(source: str, tools: list[Tool], variables: Json) -> str:
    if not tools:
        return render(source, variables)
    try:
        return render(source, variables | {"tools": [tool_dict(tool) for tool in tools]})
    except (jinja2.TemplateError, TypeError, RecursionError):
        plain = [tool_dict(tool) for tool in plain_tools(tools)]
        return render(source, variables | {"tools": plain})
