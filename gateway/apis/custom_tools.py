"""OpenAI's custom tools, which take free text. A model sees a function with one string, `input`."""

from gateway.apis.arguments import arguments_object
from gateway.chat.messages import Tool

FREE_TEXT = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}


def as_function(name: str, description: str, grammar: object) -> Tool:
    if grammar:
        description += f"\n\n`input` must follow this grammar:\n{grammar}"
    return Tool(name, description, FREE_TEXT, is_custom=True)


def free_text(arguments: str) -> str:
    """The tool's input. Arguments of another shape are passed on whole, so that none is lost."""
    text = arguments_object(arguments).get("input")
    return text if isinstance(text, str) else arguments
