"""Describes tools in the system prompt, for a template that has no place for them."""

import json

from gateway.chat.messages import Tool, ToolCall
from gateway.families.syntax import Calls
from gateway.prompt.template.call_writer import written_calls

EXAMPLE = ToolCall("tool_name", {"parameter_name": "value"})


def tool_instructions(tools: list[Tool], syntax: Calls) -> str:
    listed = "\n".join(json.dumps(tool.definition, ensure_ascii=False) for tool in tools)
    return (
        f"You can call these tools:\n<tools>\n{listed}\n</tools>\n\n"
        "If a tool helps with the request, reply with a call in exactly this form, and wait for "
        f"its result:\n{written_calls(syntax, [EXAMPLE])}\n"
        "Write one call for each use of a tool. If no tool fits, answer in plain text."
    )
