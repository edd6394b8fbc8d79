"""An answer's schema, in the two forms in which Granite 4 was trained to see one.

Asked for JSON, it fills in every optional property, if need be with a value that it makes up. In a
call it leaves out what it was not told. But in a call it also tends to copy from the question where
it should answer, so only a schema that reads like a function's signature is shown as a tool.
"""

import json

from gateway.chat.messages import Tool
from gateway.chat.request import Json
from gateway.schemas.shape import members_of, types_of

NAME = "answer"
CALL_START = f'<tool_call>\n{{"name": "{NAME}", "arguments":'
CALL_END = r'("}" "\n"?)?'
"""As a grammar. One token often holds the ends of the arguments and of the call."""


def as_tool(schema: Json) -> Tool:
    parameters = {key: value for key, value in schema.items() if key != "description"}
    return Tool(NAME, str(schema.get("description") or ""), parameters)


def is_signature(tool: Tool) -> bool:
    """Whether the schema says what it is for, and has a property that may be left out."""
    schema = tool.parameters
    if not tool.description or types_of(schema, schema) != {"object"}:
        return False
    properties, required, _ = members_of(schema, schema)
    return not properties.keys() <= set(required)


def as_instruction(tool: Tool) -> str:
    schema = tool.parameters | ({"description": tool.description} if tool.description else {})
    written = json.dumps(schema, ensure_ascii=False)
    return f"Answer with JSON that fits this schema:\n<schema>\n{written}\n</schema>"
