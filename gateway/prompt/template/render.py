"""Renders a history that has been fitted to the template."""

import jinja2

from gateway.chat.errors import GatewayError, bad_request
from gateway.chat.messages import TextMessage, Tool
from gateway.chat.request import Json
from gateway.families.table import PLAIN
from gateway.prompt.history.template_words import GAP
from gateway.prompt.template.calls_in_text import Preambles
from gateway.prompt.template.chosen import Template
from gateway.prompt.template.jinja import render
from gateway.prompt.template.tools import plain_tools
from gateway.prompt.template.wire import for_template, tool_dict

MAX_PROMPT_CHARACTERS = 128 << 20


def render_prompt(
    template: Template, history: list[TextMessage], tools: list[Tool], kwargs: Json
) -> str:
    source, traits, family = template.source, template.traits, template.family or PLAIN
    variables = {"bos_token": template.model.bos, "eos_token": template.model.eos} | kwargs
    preambles = Preambles(family)
    if not traits.text_beside_calls:
        history = [preambles.set_aside(message) for message in history]
    variables = variables | {"messages": [for_template(message, traits) for message in history]}
    try:
        prompt = render_with_tools(source, tools, variables)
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
    return preambles.put_back(prompt).replace(GAP, "")


def render_with_tools(source: str, tools: list[Tool], variables: Json) -> str:
    if not tools:
        return render(source, variables)
    try:
        return render(source, variables | {"tools": [tool_dict(tool) for tool in tools]})
    except (jinja2.TemplateError, TypeError, RecursionError):
        plain = [tool_dict(tool) for tool in plain_tools(tools)]
        return render(source, variables | {"tools": plain})
